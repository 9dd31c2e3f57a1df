"""The blog's experiment as far as its first report. Flags go on to train.py."""

import sys
import tempfile
from pathlib import Path

from common import read_log

import train

BLOG_LOSS, FIRST_REPORT = 4.671137, 25_000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "blog.dat")
        flags = ["--preset", "blog", "--max-sentences", str(FIRST_REPORT)]
        train.main([*flags, *sys.argv[1:], "--output", str(model)])
        report = read_log(model)[-1]
    print(f"\nOurs, after {report['sentences']:,} sentences: {report['loss']:.6f}")
    print(f"The blog's, after {FIRST_REPORT:,} sentences: {BLOG_LOSS}")


if __name__ == "__main__":
    main()
