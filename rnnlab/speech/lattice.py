"""The lattice: a graph whose paths are a speech recogniser's hypotheses for one utterance.

The readers of all formats build and validate their lattices with this module.
"""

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
PRONUNCIATION = re.compile(r"(?<=.)\(\d\d?\)$")  # Sphinx's suffix for a pronunciation: "read(2)"
MAX_WORD_CHARACTERS = 2_000
MAX_SCORE = 1e100  # Larger scores are refused, so that sums cannot overflow.
FIRST, LAST = -1, -2  # the start and end nodes that we add to every lattice


def normalize_text(text: str) -> str:
    """Normalize a text's accents and apostrophes, so that equivalent spellings compare equal."""
    return unicodedata.normalize("NFC", text).replace("’", "'")


def id_of(block: Block) -> str:
    """Return the utterance id from the lines of an n-best list or a Kaldi lattice."""
    return block[0][1].split()[0]


class Link(NamedTuple):
    """An edge of a lattice. Its scores are natural logarithms, and higher is better."""

    start: int
    end: int
    word: str | None
    acoustic: float
    first_pass: float  # the score from the recogniser's own language model
    line: int


@dataclass
class Lattice:
    """A directed acyclic graph of the hypotheses for one utterance.

    Every link lies on a path from node FIRST to node LAST. The links into LAST carry the word
    SENTENCE_END.
    """

    id: str
    place: str  # the file name and line number, for messages
    leaving: dict[int, list[Link]]  # the outgoing links of each node
    # The lattice's nodes, except the end node, in groups such that every link leads to a later
    # group.
    levels: list[list[int]]
    # Whether the links' language scores are Kaldi's graph costs, which also include pronunciation
    # and transition scores.
    first_pass_is_graph_cost: bool = False
    is_list: bool = False
    had_ranks: bool = False  # whether the file named the hypotheses ID-1, ID-2 and so on
    had_word_ids: bool = False
    lm_scale: float | None = None  # the recogniser's language model scale, if the file gives it
    word_penalty: float | None = None

    def __post_init__(self) -> None:
        links = list(chain.from_iterable(self.leaving.values()))
        self.size = len(links)
        self.words = list(dict.fromkeys(link.word for link in links if link.word))
        self.has_first_pass_scores = any(link.first_pass for link in links)

    @property
    def has_both_cases(self) -> bool:
        """Whether the words mix upper and lower case. If not, their case carries no information."""
        text = "".join(w for w in self.words if w.lower() not in {SENTENCE_END, *UNKNOWN_WORDS})
        return text.lower() != text != text.upper()

    def count_paths(self, limit: int) -> int:
        """Return the number of paths through the lattice, or `limit` if there are more."""
        paths = {LAST: 1}
        for level in reversed(self.levels):
            for node in level:
                paths[node] = min(limit, sum(paths[link.end] for link in self.leaving[node]))
        return paths[FIRST]


@dataclass(frozen=True)
class Source:
    """An input file of lattices or transcripts, with the options for interpreting its words."""

    path: str
    encoding: str = "utf-8"
    silences: frozenset[str] = frozenset()  # further words to ignore, in lower case
    # Kaldi's mapping from word ids to words.
    symbols: Mapping[str, str] | None = field(default=None, repr=False)
    keep_noise: bool = False
    # Whether ids such as utt-1 and utt-2 are hypotheses of one utterance, or None to detect that.
    ranks: bool | None = None
    known_ids: Container[str] = field(default=(), repr=False)  # the utterance ids in --references

    def error_at(self, line: int, message: str) -> UserError:
        return UserError(f"{self.path}, line {line}: {message}")

    def word(self, text: str, line: int) -> str | None:
        """Return a lattice's word, or None if it is empty, a silence, a noise or a sentence
        marker."""
        if len(text) > MAX_WORD_CHARACTERS:
            raise self.error_at(
                line, f"a word is over the limit of {MAX_WORD_CHARACTERS:,} letters."
            )
        text = PRONUNCIATION.sub("", text)
        lower = text.lower()
        is_noise = not self.keep_noise and NOISE.fullmatch(lower) and lower not in UNKNOWN_WORDS
        return None if is_noise or lower in NEVER_WORDS or lower in self.silences else text

    def label(self, text: str, line: int) -> str | None:
        """Return the word for a Kaldi arc's label, looking it up in the symbol table if there is
        one. Return None for a silence or a noise."""
        if self.symbols is None:
            return self.word(text, line)
        if text not in self.symbols:
            raise self.error_at(line, f"--symbols has no word with the id {reprlib.repr(text)}.")
        return self.word(self.symbols[text], line)

    def score(self, text: str, line: int) -> float:
        """Parse a score. Infinities are accepted, since the caller knows which sign is valid."""
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if abs(value) < MAX_SCORE or math.isinf(value):
            return value
        raise self.error_at(line, f"{reprlib.repr(text)} is not a score, such as -12.5.")

    def lattice(self, id: str, line: int, links: list[Link]) -> Lattice:
        """Return a lattice made of these links, without those that lie on no complete path.

        The links must include those from the start node FIRST and to the end node LAST.
        """
        leaving: dict[int, list[Link]] = {FIRST: [], LAST: []}
        for link in links:
            if math.isfinite(link.acoustic + link.first_pass):
                leaving.setdefault(link.start, []).append(link)
            elif math.inf in (link.acoustic, link.first_pass):
                raise self.error_at(link.line, "a score is infinitely good.")
        levels = self._levels(leaving)

        useful = {LAST}
        for level in reversed(levels):
            for node in level:
                leaving[node] = [link for link in leaving.get(node, ()) if link.end in useful]
                if leaving[node]:
                    useful.add(node)
        if FIRST not in useful:
            raise self.error_at(line, f"no path leads from the start of {id} to its end.")

        reached, kept = {FIRST}, {}
        for level in levels:
            for node in level:
                if node in reached and node != LAST:
                    kept[node] = leaving[node]
                    reached.update(link.end for link in kept[node])
        levels = [nodes for level in levels if (nodes := [n for n in level if n in kept])]
        return Lattice(id, f"{self.path}, line {line}", kept, levels)

    def _levels(self, leaving: dict[int, list[Link]]) -> list[list[int]]:
        """Return a lattice's nodes in topological order, grouped by the longest path to each."""
        graph: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(leaving, ()))
        for link in chain.from_iterable(leaving.values()):
            graph.add(link.end, link.start)
        try:
            graph.prepare()
        except CycleError as error:
            start, end = error.args[1][-2:]
            line = next(link.line for link in leaving[start] if link.end == end)
            raise self.error_at(
                line, f"the link from {start} to {end} is part of a cycle."
            ) from None
        levels = []
        while level := graph.get_ready():
            levels.append(list(level))
            graph.done(*level)
        return levels
