"""Read pieces of music from JSON or text. A piece is a list of time steps, and a step is a list
of MIDI pitches."""

import json
import re
from pathlib import Path

from rnnlab.errors import UserError
from rnnlab.text.formats.files import read_lines, read_parts

LOWEST, KEYS = 21, 88  # the lowest MIDI pitch of a piano, and its number of keys
MAX_STEPS = 10_000
NOTES = ("C", "C#", "D", "Eb", "E", "F", "F#", "G", "Ab", "A", "Bb", "B")
NOTE = re.compile(r"([A-G])([#b]?)(\d)", re.IGNORECASE)
SPLITS = {"train": ("training",), "valid": ("validation", "val", "dev"), "test": ("testing",)}
REST = "-"

Piece = list[list[int]]


def read_pieces(path: str | Path, split: str, encoding: str = "utf-8") -> list[Piece] | None:
    """Return the pieces in a JSON file. If the file is divided into splits such as "train",
    return the named split, or None if it is missing."""
    content = read_json(path, encoding)
    where = str(path)
    if isinstance(content, dict):
        names = [key for key in content if key.lower() in (split.lower(), *SPLITS.get(split, ()))]
        if not names:
            return None
        content, where = content[names[0]], f"{path}, {names[0]!r}"
    if not isinstance(content, list):
        raise UserError(f"{where} is not a list of pieces.")
    return [checked_piece(piece, f"{where}, piece {n}") for n, piece in enumerate(content, 1)]


def read_json(path: str | Path, encoding: str) -> object:
    text = "".join(part for _, part in read_parts(path, encoding)).removeprefix("\ufeff")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno} is not JSON ({error.msg}).") from None
    except ValueError:
        raise UserError(f"{path} holds a number too long to be a MIDI pitch.") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be a list of pieces.") from None


def checked_piece(piece: object, where: str) -> Piece:
    if not (isinstance(piece, list) and 0 < len(piece) <= MAX_STEPS):
        raise UserError(f"{where} is not a list of 1 to {MAX_STEPS:,} steps.")
    return [checked_step(step, f"{where}, step {n}") for n, step in enumerate(piece, 1)]


def checked_step(step: object, where: str) -> list[int]:
    if not isinstance(step, list):
        raise UserError(f"{where} is not a list of MIDI pitches, such as [60, 64, 67].")
    for pitch in step:
        if pitch not in range(LOWEST, LOWEST + KEYS):
            raise UserError(
                f"{where}: {repr(pitch)[:30]} is not a piano's key, "
                f"which is a MIDI pitch from {LOWEST} to {LOWEST + KEYS - 1}."
            )
    return sorted({int(pitch) for pitch in step})


def read_steps(path: str | Path, encoding: str = "utf-8") -> Piece:
    """Read a piece with one time step on each line, as MIDI pitches or note names: "60 64 67" or
    "C4 E4 G4"."""
    steps = []
    for number, line in read_lines(path, encoding):
        if notes := re.findall(r"[^\s,\[\]]+", line):
            pitches = [pitch_of(note) for note in notes if note != REST]
            steps.append(checked_step(pitches, f"{path}, line {number}"))
        if len(steps) > MAX_STEPS:
            raise UserError(f"{path}, line {number} is over the limit of {MAX_STEPS:,} steps.")
    return steps


def pitch_of(note: str) -> int | str:
    if match := NOTE.fullmatch(note):
        letter, accidental, octave = match.groups()
        shift = {"#": 1, "b": -1, "": 0}[accidental.lower()]
        return 12 * (int(octave) + 1) + NOTES.index(letter.upper()) + shift
    return int(note) if re.fullmatch(r"\d{1,3}", note) else note


def name_pitch(pitch: int) -> str:
    return f"{NOTES[pitch % 12]}{pitch // 12 - 1}"


def name_step(step: list[int]) -> str:
    return " ".join(map(name_pitch, step)) or REST
