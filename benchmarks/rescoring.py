"""How rescoring's time and memory grow: real lattices end to end, and then ten times as many."""

import tempfile
import time
import tracemalloc
from collections.abc import Sequence
from pathlib import Path

from common import print_header, print_row

from rnnlab import backend, cli
from rnnlab.speech.lattice import FIRST, LAST, Lattice, Source
from rnnlab.speech.ngram import NGram
from rnnlab.speech.readers import read_lattices
from rnnlab.speech.rescorer import Rescorer
from rnnlab.speech.settings import Weights
from rnnlab.text.formats.files import files_in

UTTERANCES = 4


def read(path: str) -> Lattice:
    found = next(read_lattices(Source(path)))
    if isinstance(found, Exception):
        raise found
    return found


def end_to_end(lattices: Sequence[Lattice]) -> list[str]:
    """The links of one lattice in HTK's format."""
    ids: dict[tuple[int, int], int] = {}
    lines: list[str] = []
    for n, lattice in enumerate(lattices):
        for link in (link for links in lattice.leaving.values() for link in links):
            is_last = link.end == LAST
            ends = (n, link.start), (n + 1, FIRST) if is_last else (n, link.end)
            start, end = (ids.setdefault(node, len(ids)) for node in ends)
            word = link.word if link.word and not is_last else "!NULL"
            lines.append(f'J={len(lines)} S={start} E={end} W="{word}" a={link.acoustic}\n')
    return lines


@cli.command()
def main() -> None:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("lattices", help="a folder of them")
    parser.add_argument("--arpa")
    args = parser.parse_args()
    backend.start("cpu", compiler=False)
    import utils

    rescorer = Rescorer(utils.load(args.model), NGram(args.arpa) if args.arpa else None)
    lattices = [read(path) for path in files_in([args.lattices])[:UTTERANCES]]

    def read_and_search(path: Path) -> float:
        began = time.perf_counter()
        list(rescorer.answers([read(str(path))], Weights()))
        return time.perf_counter() - began

    print_header("links in one lattice", "seconds", "peak MB, beside the models")
    with tempfile.TemporaryDirectory() as folder:
        for copies in (1, 10):
            path, links = Path(folder, "long.slf"), end_to_end(lattices * copies)
            path.write_text("".join(links), encoding="utf-8")
            tracemalloc.start()
            read_and_search(path)
            megabytes = tracemalloc.get_traced_memory()[1] / 2**20
            tracemalloc.stop()
            print_row(f"{len(links):,}", f"{read_and_search(path):.2f}", f"{megabytes:.0f}")


if __name__ == "__main__":
    main()
