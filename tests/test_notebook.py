"""The tutorial's notebook, from top to bottom."""

import os
import shutil
from pathlib import Path

import nbclient
import nbformat

ROOT = Path(__file__).parent.parent


def test_the_notebook_runs_with_a_progress_bar_and_no_warning(monkeypatch, kernels):
    for folder in ("data", "docs"):
        Path(folder).mkdir()
    shutil.copy(ROOT / "data/sample-comments.csv", "data")
    monkeypatch.setenv("THEANO_FLAGS", os.environ["THEANO_FLAGS"].replace(" -O0", ""))
    Path("nvidia-smi").symlink_to(shutil.which("false"))  # so that a GPU is left alone
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    monkeypatch.setenv("NEPOCH", "2")
    monkeypatch.setenv("HIDDEN_DIM", "16")
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    nbclient.execute(notebook, cwd="docs", timeout=900)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    said = "".join(output.get("text", "") for output in outputs)
    shown = [output.get("data", {}) for output in outputs]
    assert said.count("Finished at") == 3 and "Coupled.step runs on fused kernels" in said
    assert "warning" not in said.lower() and "\r" not in said and "recent loss" not in said
    assert sum(output.output_type == "display_data" for output in outputs) >= 2  # the bars
    assert any("image/png" in data for data in shown)
    assert any("i think" in data.get("text/plain", "") for data in shown)
