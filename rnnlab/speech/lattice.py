"""A recogniser's guesses for one utterance, in the form that every reader gives and checks."""

import math
import re
import reprlib
import unicodedata
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import NamedTuple

from rnnlab.errors import UserError
from rnnlab.text.formats.files import Block

SENTENCE_END = "</s>"
NEVER_WORDS = frozenset(
    {"", "!null", "<eps>", "<sil>", "!sil", "[sil]", "[silence]"}
    | {"<s>", "</s>", "!sent_start", "!sent_end", "sent-start", "sent-end", "!enter", "!exit"}
)
UNKNOWN_WORDS = frozenset({"<unk>", "[unk]", "<oov>", "[oov]", "<unknown>", "[unknown]"})
NOISE = re.compile(r"\[.+\]|<.+>|\{.+\}|\+.+\+|sil|sp")
PRONUNCIATION = re.compile(r"(?<=.)\(\d\d?\)$")  # Sphinx's read(2)
MAX_WORD_CHARACTERS = 2_000
MAX_SCORE = 1e100  # so that no sum of them overflows
FIRST, LAST = -1, -2  # two nodes of our own, before and after the file's


def plain(text: str) -> str:
    """With one way to type an apostrophe or an accent."""
    return unicodedata.normalize("NFC", text).replace("’", "'")


def id_of(block: Block) -> str:
    """Of a list or of a Kaldi lattice."""
    return block[0][1].split()[0]


class Link(NamedTuple):
    """Scores are natural logarithms, and higher is better."""

    start: int
    end: int
    word: str | None
    acoustic: float
    old: float  # the first pass's language score
    line: int


@dataclass
class Lattice:
    """Every link is on a path from FIRST to LAST, and those into LAST say SENTENCE_END."""

    id: str
    place: str  # its file and line
    leaving: dict[int, list[Link]]  # by their start node
    levels: list[list[int]]  # the nodes but LAST; each link leads to a later level
    old_is_graph_cost: bool = False  # Kaldi's, which holds more than a language model
    is_list: bool = False
    had_ranks: bool = False  # the file gave its hypotheses as ID-1, ID-2
    had_word_ids: bool = False
    lm_scale: float | None = None  # the first pass's, where the file gives them
    word_penalty: float | None = None

    def __post_init__(self) -> None:
        links = list(chain.from_iterable(self.leaving.values()))
        self.size = len(links)
        self.words = list(dict.fromkeys(link.word for link in links if link.word))
        self.has_old_scores = any(link.old for link in links)

    @property
    def has_both_cases(self) -> bool:
        """If not, a word's case says nothing of the word."""
        text = "".join(w for w in self.words if w.lower() not in {SENTENCE_END, *UNKNOWN_WORDS})
        return text.lower() != text != text.upper()

    def count_paths(self, most: int) -> int:
        """Counting stops at `most`."""
        paths = {LAST: 1}
        for level in reversed(self.levels):
            for node in level:
                paths[node] = min(most, sum(paths[link.end] for link in self.leaving[node]))
        return paths[FIRST]


@dataclass(frozen=True)
class Source:
    """A file, and how its words are to be read."""

    path: str
    encoding: str = "utf-8"
    silences: frozenset[str] = frozenset()  # in lower case
    symbols: Mapping[str, str] | None = field(default=None, repr=False)  # Kaldi's, by their ids
    keep_noise: bool = False
    ranks: bool | None = None  # whether ids end in Kaldi's ranks; None is as the file looks
    known_ids: Container[str] = field(default=(), repr=False)  # those of the references

    def fault(self, line: int, message: str) -> UserError:
        return UserError(f"{self.path}, line {line}: {message}")

    def word(self, text: str, line: int) -> str | None:
        """None for a silence, a noise, a sentence's boundary, or no word at all."""
        if len(text) > MAX_WORD_CHARACTERS:
            raise self.fault(line, f"a word is over the limit of {MAX_WORD_CHARACTERS:,} letters.")
        text = PRONUNCIATION.sub("", text)
        lower = text.lower()
        is_noise = not self.keep_noise and NOISE.fullmatch(lower) and lower not in UNKNOWN_WORDS
        return None if is_noise or lower in NEVER_WORDS or lower in self.silences else text

    def label(self, text: str, line: int) -> str | None:
        """`word`, of one of Kaldi's word ids."""
        if self.symbols is None:
            return self.word(text, line)
        if text not in self.symbols:
            raise self.fault(line, f"--symbols has no word with the id {reprlib.repr(text)}.")
        return self.word(self.symbols[text], line)

    def score(self, text: str, line: int) -> float:
        """Any number, or an infinity: the caller knows which sign means "impossible"."""
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if abs(value) < MAX_SCORE or math.isinf(value):
            return value
        raise self.fault(line, f"{reprlib.repr(text)} is not a score, such as -12.5.")

    def lattice(self, id: str, line: int, links: list[Link]) -> Lattice:
        """From all the links, with those from FIRST and to LAST. Dead ends are left out."""
        leaving: dict[int, list[Link]] = {FIRST: [], LAST: []}
        for link in links:
            if math.isfinite(link.acoustic + link.old):
                leaving.setdefault(link.start, []).append(link)
            elif math.inf in (link.acoustic, link.old):
                raise self.fault(link.line, "a score is infinitely good.")
        levels = self._levels(leaving)

        useful = {LAST}
        for level in reversed(levels):
            for node in level:
                leaving[node] = [link for link in leaving.get(node, ()) if link.end in useful]
                if leaving[node]:
                    useful.add(node)
        if FIRST not in useful:
            raise self.fault(line, f"no path leads from the start of {id} to its end.")

        reached, kept = {FIRST}, {}
        for level in levels:
            for node in level:
                if node in reached and node != LAST:
                    kept[node] = leaving[node]
                    reached.update(link.end for link in kept[node])
        levels = [nodes for level in levels if (nodes := [n for n in level if n in kept])]
        return Lattice(id, f"{self.path}, line {line}", kept, levels)

    def _levels(self, leaving: dict[int, list[Link]]) -> list[list[int]]:
        """The nodes, by the length of the longest path to each."""
        graph: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(leaving, ()))
        for link in chain.from_iterable(leaving.values()):
            graph.add(link.end, link.start)
        try:
            graph.prepare()
        except CycleError as error:
            start, end = error.args[1][-2:]
            line = next(link.line for link in leaving[start] if link.end == end)
            raise self.fault(line, f"the link from {start} to {end} is part of a cycle.") from None
        levels = []
        while level := graph.get_ready():
            levels.append(list(level))
            graph.done(*level)
        return levels
