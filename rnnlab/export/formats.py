"""Exports a model in the format that the output file's extension selects."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rnnlab.errors import UserError, require_extra
from rnnlab.system.atomic import write_user_file

if TYPE_CHECKING:
    from rnnlab.inference.text_model import TextModel

# Characters to escape in a .vec file: those that some reader takes for the end of a word or line,
# those that UTF-8 cannot encode, and a "<" that would look like the start of an escape.
UNSAFE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]|<(?=U\+[0-9A-F]{4}>)")


def format_of(path: Path) -> str:
    """Return ".onnx" or ".vec" from the path, or raise a UserError if that cannot be written."""
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".vec"):
        raise UserError(
            f"{path} must end in .onnx, for the whole model, or in .vec, for its word vectors."
        )
    if suffix == ".onnx":
        require_extra("onnx", "onnx", "Writing ONNX")
    return suffix


def export_model(model: "TextModel", path: str | Path, like: Iterable[Path] = ()) -> None:
    """Write the whole model to FILE.onnx, or its word vectors to FILE.vec.

    The new file's permissions allow no more readers than those of the files in `like`.
    """
    suffix = format_of(path := Path(path))
    with write_user_file(path, like) as file:
        if suffix == ".onnx":
            from rnnlab.export.onnx_model import onnx_model

            file.write(onnx_model(model).SerializeToString())
        else:
            file.writelines(vector_lines(model))


def vector_lines(model: "TextModel") -> Iterator[bytes]:
    """Yield the embedding as lines of word2vec's text format, which gensim and fastText read."""
    vectors = model.network.E.get_value().T
    N, D = vectors.shape
    yield f"{N} {D}\n".encode()
    line = "%s" + " %.9g" * D + "\n"  # nine digits represent any float32 exactly
    commonest_first = zip(model.vocabulary.words[::-1], vectors[::-1], strict=True)
    for word, vector in commonest_first:
        # Escape unsafe characters, so that "new york" becomes new<U+0020>york.
        spelling = UNSAFE.sub(lambda match: f"<U+{ord(match[0]):04X}>", word)
        yield (line % (spelling, *vector.tolist())).encode()
