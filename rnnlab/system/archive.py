"""NumPy's .npz archives, read so that no damage goes unseen.

`np.load` reads a member only as far as the array's own header says, and zipfile compares the CRC
only at a member's end. So a flipped bit in that header would give other numbers, in silence.
"""

import io
import math
import zipfile
import zlib
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np

from rnnlab.system.memory import require_memory

DIRECTORY_ENTRY = b"PK\x01\x02"  # how each one starts


class Archive:
    def __init__(self, file: BinaryIO) -> None:
        self.zip = zipfile.ZipFile(file)
        members = self.zip.infolist()
        self.members = {member.filename.removesuffix(".npy"): member for member in members}
        if len(self.members) < len(members):
            raise ValueError("two members have one name")
        # The directory has no checksum. An entry whose length has grown swallows those after it.
        if any(DIRECTORY_ENTRY in member.extra + member.comment for member in members):
            raise ValueError("the directory is damaged")
        require_memory(sum(member.file_size for member in members), f"Reading {file.name}")

    def read(self, name: str) -> np.ndarray:
        """Nothing is ever unpickled."""
        content = self.zip.read(self.members[name])
        stream = io.BytesIO(content)
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, by_columns, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, by_columns, dtype = np.lib.format.read_array_header_2_0(stream)
        values = np.frombuffer(content, dtype, offset=stream.tell())
        if values.size != math.prod(shape):
            raise ValueError(f"{name} is not as long as it says")
        return values.reshape(shape, order="F" if by_columns else "C").copy()


def write_archive(file: BinaryIO, arrays: Mapping[str, np.ndarray]) -> None:
    """As `np.savez`, which on a full disk leaves its ZipFile open, to end in a traceback later."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def checksums(arrays: Mapping[str, np.ndarray]) -> dict[str, int]:
    return {name: zlib.crc32(np.ascontiguousarray(array).data) for name, array in arrays.items()}


def have_changed_places(arrays: Mapping[str, np.ndarray], listed: Mapping[str, int]) -> bool:
    """Whether these are the arrays that were saved, but under each other's names.

    Any other difference has passed the archive's own CRCs, so it is an edit and not damage.
    """
    found = checksums(arrays)
    return found != listed and sorted(found.values()) == sorted(listed.values())
