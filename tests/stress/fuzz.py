"""Damage a small file of each kind that we read, and count what comes of reading it.

A file with checksums must give the same result or a UserError. Plain text has none, so damage may
also make it another valid text. Anything else is a fault, and the status is then 1.
"""

import argparse
import io
import logging
import random
import resource
import signal
import sys
import tempfile
import warnings
import zipfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import NoReturn

sys.path.append(str(Path(__file__).parents[2]))  # for benchmarks.common

from fuzz_samples import Sample, samples

from benchmarks.common import print_header, print_row
from rnnlab.errors import UserError

MOST_SECONDS = 5  # of processor time, for one case
MOST_BYTES = 2 * 2**30  # of address space
OUTCOMES = ("same", "refused", "other text", "fault")


class TookTooLong(BaseException):
    """Not an Exception, which a reader could take for damage."""


def flip(sample: Sample, rng: random.Random) -> bytes:
    content = bytearray(sample.content)
    for _ in range(rng.choice([1, 1, 1, 2, 8])):
        content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    return bytes(content)


def cut(sample: Sample, rng: random.Random) -> bytes:
    """Its end, its start, or a part from the middle."""
    content = sample.content
    first, last = sorted(rng.sample(range(1, len(content)), 2))
    return rng.choice([content[:last], content[first:], content[:first] + content[last:]])


def swap(sample: Sample, rng: random.Random) -> bytes:
    """Two members of an archive, or else any two parts."""
    content = sample.content
    if not content.startswith(b"PK"):
        a, b, c, d = sorted(rng.sample(range(len(content) + 1), 4))
    elif sample.lists_its_members and rng.random() < 0.5:
        return with_names_swapped(content, rng)
    else:
        archive = zipfile.ZipFile(io.BytesIO(content))
        edges = [member.header_offset for member in archive.infolist()] + [archive.start_dir]
        one, other = sorted(rng.sample(range(len(edges) - 1), 2))
        a, b, c, d = *edges[one : one + 2], *edges[other : other + 2]
    return content[:a] + content[c:d] + content[b:c] + content[a:b] + content[d:]


def with_names_swapped(content: bytes, rng: random.Random) -> bytes:
    """A sound archive, in which each member has its right CRC."""
    original, result = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    one, other = rng.sample(original.namelist(), 2)
    with zipfile.ZipFile(result, "w") as archive:
        for name in original.namelist():
            archive.writestr({one: other, other: one}.get(name, name), original.read(name))
    return result.getvalue()


def outcome(sample: Sample, path: Path, expected: object) -> str:
    """One of OUTCOMES, or else what went wrong."""
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        if sample.read(path) == expected:
            return "same"
        return "another result, in silence" if sample.has_checksums else "other text"
    except UserError:
        return "refused"
    except (Exception, TookTooLong) as error:
        return repr(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def give_up(*_: object) -> NoReturn:
    raise TookTooLong


def fuzz(folder: Path, cases: range) -> dict[str, Counter[str]]:
    kinds, expected = samples(folder), {}
    for sample in kinds:
        (folder / sample.name).write_bytes(sample.content)
        expected[sample.name] = sample.read(folder / sample.name)
    logging.disable()
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="theano")
    signal.signal(signal.SIGPROF, give_up)
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))

    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for case in cases:
        rng, sample = random.Random(case), kinds[case % len(kinds)]
        damage = rng.choice([flip, flip, cut, swap])
        (path := folder / sample.name).write_bytes(damage(sample, rng))
        if (result := outcome(sample, path, expected[sample.name])) not in OUTCOMES:
            print(f"Case {case}, {damage.__name__} of {sample.name}: {result}", file=sys.stderr)
            result = "fault"
        counts[sample.family][result] += 1
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0, help="a case's number is its seed")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        counts = fuzz(Path(folder), range(args.first, args.first + args.cases))
    counts["all"] = sum(counts.values(), Counter())
    print_header("files", *OUTCOMES)
    for family, row in counts.items():
        print_row(family, *(f"{row[name]:,}" for name in OUTCOMES))
    sys.exit(counts["all"]["fault"] > 0)


if __name__ == "__main__":
    main()
