"""Writes a model in the format that the file's name asks for."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from rnnlab.errors import UserError, require_extra
from rnnlab.export.vectors import vector_lines
from rnnlab.system.atomic import replacing

if TYPE_CHECKING:
    from rnnlab.inference.text_model import TextModel


def format_of(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".vec"):
        raise UserError(
            f"{path} must end in .onnx, for the whole model, or in .vec, for its word vectors."
        )
    if suffix == ".onnx":
        require_extra("onnx", "onnx", "Writing ONNX")
    return suffix


def export_model(model: "TextModel", path: str | Path, like: Iterable[Path] = ()) -> None:
    """The whole model to FILE.onnx, or its word vectors to FILE.vec, as private as `like`."""
    suffix = format_of(path := Path(path))
    with replacing(path, like) as file:
        if suffix == ".onnx":
            from rnnlab.export.onnx_model import onnx_model

            file.write(onnx_model(model).SerializeToString())
        else:
            file.writelines(vector_lines(model.vocabulary.words, model.network.E.get_value().T))
