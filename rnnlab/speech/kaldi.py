"""Read Kaldi's lattices in text form, as `lattice-copy ark:- ark,t:-` writes them.

A file holds many lattices. Each has a line with its id, a line for each arc or final state, and a
blank line. The first state is the start state. Arcs and final states have these forms:

    compact        FROM TO WORD [GRAPH,ACOUSTIC,TRANSITIONS]      STATE [GRAPH,ACOUSTIC,TRANSITIONS]
    not compact    FROM TO TRANSITION WORD [GRAPH,ACOUSTIC]       STATE [GRAPH,ACOUSTIC]
"""

import reprlib
from collections.abc import Iterator, Sequence
from itertools import chain

from rnnlab.errors import UserError
from rnnlab.speech.lattice import FIRST, LAST, SENTENCE_END, Lattice, Link, Source, id_of
from rnnlab.text.formats.files import Block, Lines, read_lines

NO_COST = "0,0"


def read_symbols(path: str, encoding: str = "utf-8") -> dict[str, str]:
    """Return a mapping from id to word, from Kaldi's symbol table (words.txt)."""
    symbols: dict[str, str] = {}
    for number, line in read_lines(path, encoding):
        match line.split():
            case []:
                continue
            case [word, id] if id.isdecimal():
                if symbols.setdefault(id, word) != word:
                    raise UserError(f"{path}, line {number}: {id} is already {symbols[id]}.")
            case _:
                raise UserError(f"{path}, line {number} is not a word and its id, as in words.txt.")
    if not symbols:
        raise UserError(f"{path} holds no words.")
    return symbols


def blocks(lines: Lines) -> Iterator[Block]:
    """Yield the lines of each lattice in a Kaldi file. A line with only a number is a final
    state, unless it follows a blank line, where it is the next lattice's id."""
    block: Block = []
    after_blank = False
    for number, line in lines:
        fields = line.split()
        if block and len(fields) == 1 and (after_blank or not fields[0].isdecimal()):
            yield block
            block = []
        if fields:
            block.append((number, line))
        after_blank = not fields
    if block:
        yield block


def is_one_hypothesis(block: Block) -> bool:
    """Return whether a Kaldi lattice is a single path, with one line for each state."""
    return len({line.split()[0] for _, line in block[1:]}) == len(block) - 1


def parse_together(blocks: Sequence[Block], source: Source) -> Lattice:
    """Combine the single-path lattices that Kaldi's lattice-to-nbest wrote for one utterance."""
    nodes: dict[tuple[int, int], int] = {}
    links = []
    for n, block in enumerate(blocks):
        for link in chain.from_iterable(parse(block, source).leaving.values()):
            start, end = (
                node if node in (FIRST, LAST) else nodes.setdefault((n, node), len(nodes))
                for node in (link.start, link.end)
            )
            links.append(link._replace(start=start, end=end))
    lattice = _lattice(blocks[0], links, source)
    lattice.is_list = True
    return lattice


def parse(block: Block, source: Source) -> Lattice:
    (top, heading), *rows = block
    if len(heading.split()) > 1:
        raise source.error_at(top, "a Kaldi lattice starts with its id, on a line of its own.")
    links = [_link(line.split(), number, source) for number, line in rows]

    defined = {link.start for link in links} | {LAST}
    for link in links:
        if link.end not in defined:
            raise source.error_at(
                link.line, f"the link dangles: state {link.end} has no arcs and is not final."
            )
    spoken = [link for link in links if link.word and link.end != LAST]
    if source.symbols is None and spoken and all(str(link.word).isdecimal() for link in spoken):
        raise source.error_at(spoken[0].line, "the words are ids. Give --symbols words.txt.")

    entrance = [Link(FIRST, link.start, None, 0.0, 0.0, top) for link in links[:1]]
    return _lattice(block, entrance + links, source)


def _lattice(block: Block, links: list[Link], source: Source) -> Lattice:
    lattice = source.lattice(id_of(block), block[0][0], links)
    lattice.first_pass_is_graph_cost, lattice.had_word_ids = True, source.symbols is not None
    return lattice


def _link(fields: list[str], number: int, source: Source) -> Link:
    match fields:
        case [start] | [start, _]:
            end, label, weight = None, None, (fields[1:] or [NO_COST])[0]
        case [start, end, label]:
            weight = NO_COST
        case [start, end, label, weight] if "," in weight:
            pass
        case [start, end, transition, label] if transition.isdecimal():
            weight = NO_COST
        case [start, end, _, label, weight]:
            pass
        case _:
            raise source.error_at(number, "this is neither an arc nor a final state of Kaldi's.")

    costs = weight.split(",")
    if len(costs) not in (2, 3) or (len(costs) == 3 and "." in costs[2]):
        raise source.error_at(number, f"{reprlib.repr(weight)} is not GRAPH,ACOUSTIC costs.")
    graph, acoustic = (0.0 - source.score(cost, number) for cost in costs[:2])
    if end is None or label is None:
        return Link(_state(start, number, source), LAST, SENTENCE_END, acoustic, graph, number)
    states = _state(start, number, source), _state(end, number, source)
    word = None if label == "0" else source.label(label, number)
    return Link(*states, word, acoustic, graph, number)


def _state(text: str, number: int, source: Source) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise source.error_at(number, f"{reprlib.repr(text)} is not the number of a state.")
    return int(text)
