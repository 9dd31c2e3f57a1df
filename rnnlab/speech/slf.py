"""Read lattices in HTK's Standard Lattice Format (SLF), which the HTK Book describes."""

import math
import os
import re
import reprlib
from collections.abc import Iterator

from rnnlab.speech.lattice import FIRST, LAST, SENTENCE_END, Lattice, Link, Source
from rnnlab.text.formats.files import COMPRESSED, Block, Lines

SHORT_NAMES = {
    "UTTERANCE": "U",
    "SUBLAT": "S",
    "NODES": "N",
    "LINKS": "L",
    "NODE": "I",
    "LINK": "J",
    "START": "S",
    "END": "E",
    "WORD": "W",
    "acoustic": "a",
    "language": "l",
    "ngram": "n",
}
BODY = ("I=", "J=", "NODE=", "LINK=")
HEADER = re.compile(r"(V|VERSION|U|UTTERANCE|N|NODES|SUBLAT)=")
QUOTE_OR_ESCAPE = re.compile(r"""[\\#"]|='""")
# An unclosed quote is part of the word, because PocketSphinx writes W='em.
FIELD = re.compile(
    r"""(?P<name>\w+)=
    (?: (?P<quote>["']) (?P<quoted>(?:\\.|(?!(?P=quote))[^\\])*) (?P=quote)
      | (?P<bare>(?:\\.|[^\s\\])*\\?)
    ) (?:\s+|$)""",
    re.VERBOSE,
)
ESCAPE = re.compile(r"((?:\\[0-3][0-7][0-7])+)|\\(.)")
WINDOWS_SEPARATOR = re.compile(r"""\\\\|\\(?![23][0-7][0-7]|[\s"'])""")
SUFFIX = re.compile(r"\.[a-z][a-z\d_]{1,7}$", re.IGNORECASE)
USUAL_SUFFIX = re.compile(r"\.(wav|flac|sph|raw|mfcc?|plp|fbk|htk|lat|slf|rec)$", re.IGNORECASE)

Fields = dict[str, str]


def blocks(lines: Lines) -> Iterator[Block]:
    """Yield the lines of each lattice in an HTK file. A header line after nodes or links starts
    a new lattice, so that concatenated files can be read."""
    block: Block = []
    in_body = False
    for number, line in lines:
        line = line.strip()
        if line.startswith(BODY):
            in_body = True
        elif not line or line.startswith("#") or line == ".":
            continue
        elif in_body and HEADER.match(line):
            yield block
            block, in_body = [], False
        block.append((number, line))
    if block:
        yield block


def parse(block: Block, source: Source) -> Lattice:
    return _Reader(block, source).lattice()


def is_one_hypothesis(block: Block) -> bool:
    """Return False, because HTK lattices are never split into ranked hypotheses as Kaldi's are."""
    return False


def _file_id(path: str) -> str:
    name = COMPRESSED.sub("", path.rpartition("/")[2]).lstrip(".")
    return USUAL_SUFFIX.sub("", SUFFIX.sub("", name))


class _Reader:
    def __init__(self, block: Block, source: Source) -> None:
        self.source, self.top = source, block[0][0]
        self.header: Fields = {}
        self.header_lines: dict[str, int] = {}
        self.nodes: dict[int, tuple[Fields, int]] = {}
        self.links: list[tuple[Fields, int]] = []
        for number, line in block:
            self.read(line, number)

    def read(self, line: str, number: int) -> None:
        fields = self.fields(line, number)
        if "J" in fields:
            self.links.append((fields, number))
        elif ("L" if "I" in fields else "S") in fields:
            raise self.source.error_at(number, "sub-lattices are not read. Expand them first.")
        elif "I" in fields:
            if (node := self.integer(fields, "I", number)) in self.nodes:
                raise self.source.error_at(number, f"node {node} is defined twice.")
            self.nodes[node] = fields, number
        else:
            self.header |= fields
            self.header_lines |= dict.fromkeys(fields, number)

    def fields(self, line: str, number: int) -> Fields:
        fields = {}
        # This fast path for lines with no quotes or escapes halves the reading time.
        if not QUOTE_OR_ESCAPE.search(line):
            for field in line.split():
                name, equals, value = field.partition("=")
                if not equals:
                    break
                fields[SHORT_NAMES.get(name, name)] = value
            else:
                return fields
        position = 0
        while position < len(line) and line[position] != "#":
            if not (match := FIELD.match(line, position)):
                text = reprlib.repr(line[position:].split()[0])
                raise self.source.error_at(number, f"{text} is not a field of HTK's, NAME=VALUE.")
            value = match["quoted"] if match["quote"] else match["bare"]
            name = SHORT_NAMES.get(match["name"], match["name"])
            if name == "U":
                value = WINDOWS_SEPARATOR.sub("/", value)
            fields[name] = self.unescape(value, number)
            position = match.end()
        return fields

    def unescape(self, value: str, number: int) -> str:
        r"""Decode a field's escapes. HTK writes non-ASCII bytes in octal, so é is \303\251."""

        def meaning(match: re.Match[str]) -> str:
            codes = (match[1] or "").split("\\")[1:]
            return match[2] or bytes(int(code, 8) for code in codes).decode(self.source.encoding)

        try:
            return ESCAPE.sub(meaning, value)
        except UnicodeError:
            raise self.source.error_at(
                number, f"the octal codes are not {self.source.encoding}. Give their --encoding."
            ) from None

    def integer(self, fields: Fields, name: str, number: int) -> int:
        text = fields.get(name, "")
        if not text.isdecimal() or len(text) > 18:
            raise self.source.error_at(number, f"{name}= needs a whole number.")
        return int(text)

    def setting(self, name: str, default: float) -> float:
        if name not in self.header:
            return default
        text, number = self.header[name], self.header_lines[name]
        value = math.e if (name, text) == ("base", "e") else self.source.score(text, number)
        least = -1e6 if name == "wdpenalty" else 0
        if not least <= value <= 1e6:
            raise self.source.error_at(number, f"{name}= must be from {least:,.0f} to a million.")
        return value

    def lattice(self) -> Lattice:
        self.check_count("N", "nodes", len(self.nodes))
        links = self.scored_links()
        self.check_count("L", "links", len(links))
        start = self.terminal("start", {link.start for link in links} - {k.end for k in links})
        end = self.terminal("end", {link.end for link in links} - {k.start for k in links})
        fields, number = self.nodes.get(start, ({}, self.top))
        word = self.source.word(fields.get("W", ""), number)
        links.append(Link(FIRST, start, word, 0.0, 0.0, number))
        links.append(Link(end, LAST, SENTENCE_END, 0.0, 0.0, self.top))

        lattice = self.source.lattice("_".join(self.id().split()), self.top, links)
        if "lmscale" in self.header or self.setting("acscale", 1) != 1:
            lattice.lm_scale = self.setting("lmscale", 1)
        if "wdpenalty" in self.header:
            # HTK adds its penalty to the score, whereas we subtract ours.
            lattice.word_penalty = 0.0 - self.setting("wdpenalty", 0)
        return lattice

    def id(self) -> str:
        name = self.header.get("U", "")
        is_path = "/" in name or USUAL_SUFFIX.search(name)
        if is_path and name not in self.source.known_ids:
            name = _file_id(name)
        return name or _file_id(self.source.path.replace(os.sep, "/"))

    def check_count(self, name: str, things: str, found: int) -> None:
        # An HTK lattice may state its number of nodes and still omit their lines.
        if name not in self.header or (name == "N" and not found):
            return
        number = self.header_lines[name]
        if (stated := self.integer(self.header, name, number)) != found:
            raise self.source.error_at(
                number, f"{name}={stated}, but {found} {things} follow. Is the file whole?"
            )

    def node(self, fields: Fields, name: str, number: int) -> int:
        node = self.integer(fields, name, number)
        if self.nodes:
            exists = node in self.nodes
        else:
            exists = "N" not in self.header or node < int(self.header["N"])
        if not exists:
            raise self.source.error_at(number, f"{name}={node} dangles: there is no such node.")
        return node

    def scored_links(self) -> list[Link]:
        base, acscale = self.setting("base", math.e), self.setting("acscale", 1)
        prscale = self.setting("prscale", 1)
        # Converts scores to nats. In HTK, base=1 means natural logarithms, and base=0
        # probabilities.
        unit = 1 if base in (0, 1) else math.log(base)

        def nats(text: str | None, number: int) -> float:
            if text is None:
                return 0.0
            value = self.source.score(text, number)
            if base:
                return unit * value
            if value < 0:
                raise self.source.error_at(number, f"base=0 means probabilities, not {value:g}.")
            return math.log(value) if value else -math.inf

        links = []
        for fields, number in self.links:
            start, end = self.node(fields, "S", number), self.node(fields, "E", number)
            on_node, nodes_line = self.nodes.get(end, ({}, number))
            words_line = number if "W" in fields else nodes_line
            # In HTK, a node's word and score apply to each link that ends at it and has none.
            fields = on_node | fields
            acoustic = acscale * nats(fields.get("a"), number)
            if "r" in fields:
                acoustic += prscale * nats(fields["r"], number)
            first_pass = nats(fields.get("l") or fields.get("n"), number)
            word = self.source.word(fields.get("W", ""), words_line)
            links.append(Link(start, end, word, acoustic, first_pass, number))
        return links

    def terminal(self, name: str, candidates: set[int]) -> int:
        """Return a lattice's start or end node: the header's, or else the only candidate."""
        if name in self.header:
            return self.node(self.header, name, self.header_lines[name])
        if len(candidates) > 1:
            first, second = sorted(candidates)[:2]
            raise self.source.error_at(
                self.nodes.get(second, ({}, self.top))[1],
                f"nodes {first} and {second} could each be the {name}, so a link dangles. "
                f"Remove it, or put {name}= in the header.",
            )
        if not self.links and len(self.nodes) != 1:
            raise self.source.error_at(self.top, "the lattice has no links, and so no path.")
        # A cyclic lattice may have no start or end node. The cycle is reported later.
        return min(candidates or self.nodes or [0])
