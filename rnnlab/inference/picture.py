"""A sentence drawn word by word: how surprising each word is, and what one layer does with it."""

import logging
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rnnlab.checks import file_name
from rnnlab.errors import UserError
from rnnlab.system.atomic import replacing
from rnnlab.system.figures import new_figure
from rnnlab.system.terminal import visible

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from rnnlab.inference.scoring import Score

log = logging.getLogger(__name__)

FORMATS = (".png", ".svg", ".pdf")
MOST_WORDS, MOST_LETTERS, MOST_UNITS = 80, 20, 30


def picture_file(name: object) -> Path:
    if (path := file_name(name)).suffix.lower() not in FORMATS:
        raise UserError(f"The name of a picture ends in {', '.join(FORMATS)}, and {path} does not.")
    return path


def words_to_draw(score: "Score") -> tuple[list[str], np.ndarray]:
    """And their log-probabilities. End markers are left out, since they are never read."""
    if not (pairs := [pair for sentence in score.sentences for pair in sentence[:-1]]):
        raise UserError("There are no words to draw.")
    if len(pairs) > MOST_WORDS:
        log.warning("Only the first %d of %d tokens are drawn.", MOST_WORDS, len(pairs))
    words, shares = zip(*pairs[:MOST_WORDS], strict=True)
    return list(words), np.array(shares)


def draw(
    words: list[str], known: list[bool], surprises: np.ndarray, values: dict[str, np.ndarray]
) -> "Figure":
    """A figure with a column for each word. Each of `values` is (T, units)."""
    figure = new_figure(max(6, 2 + 0.42 * len(words)), 2.6 + 0.9 * len(values))
    top, *panels = figure.subplots(1 + len(values), sharex=True, squeeze=False)[:, 0]
    top.bar(range(len(words)), surprises, color=np.where(known, "0.35", "white"), edgecolor="0.35")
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
    key = f"Rows: up to {MOST_UNITS} units, from the lowest mean to the highest."
    key += "\nLine: the mean of all the units, from 0 to 1."
    key += "" if all(known) else " Hollow bar: an unknown word."
    figure.supxlabel(key, fontsize="small")
    return figure


def draw_units(axes: "Axes", name: str, value: np.ndarray) -> None:
    value = value.reshape(len(value), -1)
    ranked = np.argsort(value.mean(axis=0))
    rows = np.linspace(0, len(ranked) - 1, min(len(ranked), MOST_UNITS)).round().astype(int)
    reach = max(1.0, float(np.percentile(abs(value), 99)))
    colours, least = ("RdBu_r", -reach) if value.min() < 0 else ("Blues", 0)
    image = axes.imshow(
        value.T[ranked[rows]],
        colours,
        vmin=least,
        vmax=reach,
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
    shown = visible(word).encode(errors="backslashreplace").decode()
    return shown if len(shown) <= MOST_LETTERS else shown[: MOST_LETTERS - 1] + "…"


def fonts_for(text: str) -> list[str]:
    """Matplotlib's own font, and then any on this machine with characters that it lacks."""
    from matplotlib import font_manager

    families, lacking = [], set(text)
    fonts = (font for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name)
    for font in sorted(fonts, key=lambda font: font.name != "DejaVu Sans"):
        with suppress(OSError, RuntimeError):  # removed since Matplotlib listed it
            has = font_manager.get_font(font.fname).get_char_index
            if found := {character for character in lacking if has(ord(character))}:
                families.append(font.name)
                lacking -= found
        if not lacking:
            return families
    log.warning("No font on this machine has %s, so boxes are drawn.", "".join(sorted(lacking)))
    return families or ["DejaVu Sans"]


def save(figure: "Figure", path: Path) -> None:
    with replacing(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format=path.suffix[1:].lower())
