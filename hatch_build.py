"""Puts the released Theano 1.0.5, unedited and with its licence, into the wheel as it is built.

It cannot be an ordinary dependency: it has no wheel, and its setup.py fails from Python 3.12 on.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

RELEASE = "1.0.5"
SHA256 = "6e9439dd53ba995fcae27bf20626074bfc2fff446899dc5c53cb28c1f9202e89"

# Even to download it, pip runs that setup.py.
NAMES_THAT_IT_NEEDS = """
import configparser
configparser.SafeConfigParser = configparser.ConfigParser
configparser.ConfigParser.readfp = configparser.ConfigParser.read_file
"""


def download(folder: Path) -> Path:
    """From whichever index the user's pip is set to."""
    (folder / "sitecustomize.py").write_text(NAMES_THAT_IT_NEEDS)
    (folder / "wanted.txt").write_text(f"theano=={RELEASE} --hash=sha256:{SHA256}")
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-binary=theano"]
    subprocess.run(
        [sys.executable, "-m", "pip", "download", *options, "--requirement=wanted.txt"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])},
        check=True,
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
