"""Plotting a sentence token by token: each token's surprisal, and one layer's activations."""

import logging
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rnnlab.checks import file_name
from rnnlab.errors import UserError
from rnnlab.system.atomic import write_user_file
from rnnlab.system.figures import new_figure
from rnnlab.system.terminal import escape_controls

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from rnnlab.inference.scoring import Score

log = logging.getLogger(__name__)

FORMATS = (".png", ".svg", ".pdf")
MAX_TOKENS, MAX_LABEL_LENGTH, MAX_UNITS = 80, 20, 30


def picture_file(name: object) -> Path:
    """Return the name as a path, or raise UserError if it is not that of a supported image."""
    if (path := file_name(name)).suffix.lower() not in FORMATS:
        raise UserError(f"The name of a picture ends in {', '.join(FORMATS)}, and {path} does not.")
    return path


def words_to_draw(score: "Score") -> tuple[list[str], np.ndarray]:
    """Return the tokens to plot and their log-probabilities, leaving out the end markers."""
    if not (pairs := [pair for sentence in score.sentences for pair in sentence[:-1]]):
        raise UserError("There are no words to draw.")
    if len(pairs) > MAX_TOKENS:
        log.warning("Only the first %d of %d tokens are drawn.", MAX_TOKENS, len(pairs))
    words, logprobs = zip(*pairs[:MAX_TOKENS], strict=True)
    return list(words), np.array(logprobs)


def draw(
    words: list[str], known: list[bool], surprisals: np.ndarray, values: dict[str, np.ndarray]
) -> "Figure":
    """Return a figure with a bar chart of surprisals, and a heat map of each of `values`.

    Each of `values` is an array of activations with shape (tokens, units).
    """
    figure = new_figure(max(6, 2 + 0.42 * len(words)), 2.6 + 0.9 * len(values))
    top, *panels = figure.subplots(1 + len(values), sharex=True, squeeze=False)[:, 0]
    top.bar(range(len(words)), surprisals, color=np.where(known, "0.35", "white"), edgecolor="0.35")
    top.set_ylabel("surprise\n(nats)")
    labels = list(map(label, words))
    top.set_xticks(
        range(len(words)),
        labels,
        rotation=45,
        ha="left",
        rotation_mode="anchor",
        fontfamily=fonts_for("".join(labels)),
        parse_math=False,
        usetex=False,
    )
    top.tick_params(top=True, labeltop=True, bottom=False, labelbottom=False)
    for axes, (name, value) in zip(panels, values.items(), strict=True):
        draw_units(axes, name, value)
    key = f"Rows: up to {MAX_UNITS} units, from the lowest mean to the highest."
    key += "\nLine: the mean of all the units, from 0 to 1."
    key += "" if all(known) else " Hollow bar: an unknown word."
    figure.supxlabel(key, fontsize="small")
    return figure


def draw_units(axes: "Axes", name: str, value: np.ndarray) -> None:
    """Draw a heat map of one activation, with a row for each of an evenly spread set of units."""
    value = value.reshape(len(value), -1)
    ranked = np.argsort(value.mean(axis=0))
    rows = np.linspace(0, len(ranked) - 1, min(len(ranked), MAX_UNITS)).round().astype(int)
    limit = max(1.0, float(np.percentile(abs(value), 99)))
    colours, least = ("RdBu_r", -limit) if value.min() < 0 else ("Blues", 0)
    image = axes.imshow(
        value.T[ranked[rows]],
        colours,
        vmin=least,
        vmax=limit,
        aspect="auto",
        origin="lower",
        extent=(-0.5, len(value) - 0.5, 0, 1),
        interpolation="nearest",
    )
    if 0 <= value.min() <= value.max() <= 1:
        axes.plot(value.mean(axis=1), "o-", color="darkorange", markersize=4)
    axes.figure.colorbar(image, aspect=8, pad=0.01)
    axes.set_ylabel(name, rotation=0, ha="right", va="center", fontsize="large")
    axes.set_yticks([])
    axes.tick_params(bottom=False, labelbottom=False)


def label(word: str) -> str:
    shown = escape_controls(word).encode(errors="backslashreplace").decode()
    return shown if len(shown) <= MAX_LABEL_LENGTH else shown[: MAX_LABEL_LENGTH - 1] + "…"


def fonts_for(text: str) -> list[str]:
    """Return the font families needed to draw the text, with Matplotlib's default font first."""
    from matplotlib import font_manager

    families, missing = [], set(text)
    fonts = (font for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name)
    for font in sorted(fonts, key=lambda font: font.name != "DejaVu Sans"):
        with suppress(OSError, RuntimeError):  # The font may have been uninstalled.
            has = font_manager.get_font(font.fname).get_char_index
            if found := {character for character in missing if has(ord(character))}:
                families.append(font.name)
                missing -= found
        if not missing:
            return families
    log.warning("No font on this machine has %s, so boxes are drawn.", "".join(sorted(missing)))
    return families or ["DejaVu Sans"]


def save(figure: "Figure", path: Path) -> None:
    with write_user_file(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format=path.suffix[1:].lower())
