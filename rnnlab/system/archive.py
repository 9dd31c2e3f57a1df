"""Reads and writes NumPy's .npz archives in a way that detects corruption.

`np.load` reads only as many bytes as an array's header says, and zipfile checks the CRC only when a
member is read to its end. So with `np.load`, a flipped bit in a header could silently give wrong
numbers.
"""

import io
import math
import zipfile
import zlib
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np

from rnnlab.system.memory import require_memory

DIRECTORY_ENTRY = b"PK\x01\x02"  # the signature that starts each entry in a zip file's directory


class Archive:
    """An open .npz file, whose arrays are checked for corruption as they are read."""

    def __init__(self, file: BinaryIO) -> None:
        self.zip = zipfile.ZipFile(file)
        members = self.zip.infolist()
        self.members = {member.filename.removesuffix(".npy"): member for member in members}
        if len(self.members) < len(members):
            raise ValueError("two members have one name")
        # The zip directory has no checksum, but a corrupt length shows as one entry swallowing
        # later ones.
        if any(DIRECTORY_ENTRY in member.extra + member.comment for member in members):
            raise ValueError("the directory is damaged")
        require_memory(sum(member.file_size for member in members), f"Reading {file.name}")

    def read(self, name: str) -> np.ndarray:
        """Return the named array, after checking its CRC and size. Nothing is unpickled."""
        content = self.zip.read(self.members[name])
        stream = io.BytesIO(content)
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(stream)
        values = np.frombuffer(content, dtype, offset=stream.tell())
        if values.size != math.prod(shape):
            raise ValueError(f"{name} is not as long as it says")
        return values.reshape(shape, order="F" if fortran_order else "C").copy()


def write_archive(file: BinaryIO, arrays: Mapping[str, np.ndarray]) -> None:
    """Write arrays as an .npz file. Unlike `np.savez`, this closes the zip if the disk fills up."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def checksums(arrays: Mapping[str, np.ndarray]) -> dict[str, int]:
    return {name: zlib.crc32(np.ascontiguousarray(array).data) for name, array in arrays.items()}


def arrays_are_swapped(arrays: Mapping[str, np.ndarray], listed: Mapping[str, int]) -> bool:
    """Return whether the arrays match the `listed` checksums, but under each other's names.

    That indicates a corrupt file. Any other mismatch has passed the archive's own CRC checks, so it
    comes from a deliberate edit.
    """
    found = checksums(arrays)
    return found != listed and sorted(found.values()) == sorted(listed.values())
