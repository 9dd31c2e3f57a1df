"""A build hook that bundles Theano 1.0.5, unmodified and with its licence, into our wheel.

Theano cannot be an ordinary dependency: it has no wheel, and its setup.py fails on Python 3.12 and
later.
"""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

RELEASE = "1.0.5"
SHA256 = "6e9439dd53ba995fcae27bf20626074bfc2fff446899dc5c53cb28c1f9202e89"
PIP = "pip", "pip3", "__pip-runner__"  # the names that pip can have on a command line

# pip runs Theano's setup.py even just to download it, so we restore the names that it uses.
CONFIGPARSER_PATCH = """
import configparser
configparser.SafeConfigParser = configparser.ConfigParser
configparser.ConfigParser.readfp = configparser.ConfigParser.read_file
"""


def parent_pip_options() -> tuple[list[str], str | None]:
    """Return the package-index flags and the working folder of the pip that started this build.

    pip does not pass flags such as --find-links on to builds, so we read its command line. Relative
    paths in those flags start from its working folder.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--no-index", action="store_true")
    for names in ("--find-links -f", "--index-url -i", "--extra-index-url", "--trusted-host"):
        parser.add_argument(*names.split(), action="append", default=[])
    with suppress(psutil.Error):
        for process in psutil.Process().parents():
            if any(Path(word).stem in PIP for word in process.cmdline()[:3]):
                given = vars(parser.parse_known_args(process.cmdline())[0])
                flags = ["--no-index"] if given.pop("no_index") else []
                flags += [f"--{n.replace('_', '-')}={v}" for n in given for v in given[n]]
                return flags, process.cwd()
    return [], None


def download(folder: Path) -> Path:
    """Download Theano's source archive from the user's package index, and return its path."""
    (folder / "sitecustomize.py").write_text(CONFIGPARSER_PATCH)
    (folder / "wanted.txt").write_text(f"theano=={RELEASE} --hash=sha256:{SHA256}")
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-binary=theano"]
    options += [f"--requirement={folder / 'wanted.txt'}", f"--dest={folder}"]
    sources, cwd = parent_pip_options()
    if subprocess.run(
        [sys.executable, "-m", "pip", "download", *options, *sources],
        cwd=cwd or folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])},
    ).returncode:
        sys.exit(
            f"error: pip could not fetch Theano-{RELEASE}.tar.gz. With no network, put that file "
            "in a folder, and name it with --find-links or PIP_FIND_LINKS."
        )
    return next(folder.glob("*.tar.gz"))


class BundleTheano(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        folder = Path(self.scratch.name)
        with tarfile.open(download(folder)) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder)
        release = folder / f"Theano-{RELEASE}"
        (release / "doc/LICENSE.txt").replace(release / "theano/LICENSE.txt")
        where = "force_include_editable" if version == "editable" else "force_include"
        build_data[where][str(release / "theano")] = "theano"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
