"""The files at the top are in no package, so import-linter cannot follow their imports."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from tests.runs import finish

ROOT = Path(__file__).parent.parent
FILES = {path.stem: path for path in ROOT.glob("*.py")}

LOADING = """
import runpy, sys
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
print(*sys.modules)
"""


def imports_of(path):
    """Wherever in the file they stand."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_no_files_imports_lead_back_to_it():
    graph = {name: FILES.keys() & imports_of(path) for name, path in FILES.items()}
    assert "lstm_theano" in graph["gru_theano"]
    TopologicalSorter(graph).prepare()  # which raises on a cycle, and names it


def test_the_package_is_forbidden_every_file_that_is_shipped():
    tools = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text("utf-8"))[
        "tool"
    ]
    left_out = {Path(name).stem for name in tools["hatch"]["build"]["targets"]["wheel"]["exclude"]}
    (contract,) = (
        c for c in tools["importlinter"]["contracts"] if c.get("source_modules") == ["rnnlab"]
    )
    assert contract["type"] == "forbidden"
    assert FILES.keys() - left_out <= set(contract["forbidden_modules"])


def test_sampling_loads_nothing_of_training(spawn):
    Path("loading.py").write_text(LOADING)
    line = Path("loading.py").absolute(), ROOT / "generate.py", ROOT / "models/reddit-lstm.dat"
    out, _ = finish(spawn(*line, env={"PYTHONPATH": str(ROOT)}))
    loaded = out.splitlines()[-1].split()
    ours = [name for name in loaded if name.partition(".")[0] in {"rnnlab", "rnntasks", *FILES}]
    assert "rnnlab.inference.sampling" in ours
    others = ("training", "speech", "export", "comparison", "cuda", "compiler.cpu", "compiler.gpu")
    unneeded = (
        *(f"rnnlab.{name}" for name in others),
        "rnnlab.text.formats.readers",
        "rnntasks",
        "train",
    )
    assert not [name for name in ours if name.startswith(unneeded)]
