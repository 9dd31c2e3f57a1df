"""The manual's examples run, and its flags, links and paths exist."""

import ast
import doctest
import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "models/README.md"])


@pytest.mark.parametrize("name", ["python.md", "inside.md"])
def test_the_python_examples(name, kernels):
    page = ROOT / "docs" / name
    for needed in ("models/reddit-lstm.dat", "data/sample-comments.csv"):
        Path(needed).parent.mkdir()
        shutil.copy(ROOT / needed, needed)
    failed, tried = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert tried and not failed


def test_the_tutorial_has_the_readmes_cell():
    def first_example(page):
        return ast.dump(ast.parse(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]))

    tutorial, readme = ((ROOT / n).read_text("utf-8") for n in ("docs/tutorial.md", "README.md"))
    assert first_example(tutorial) == first_example(readme)


def test_every_path_in_the_manual_exists():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    paths = set(re.findall(r"\b(?:rnnlab|benchmarks|tests)/[\w/]*(?:\.py)?", manual))
    assert not {path for path in paths if not (ROOT / path).exists()}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), anchor


def test_every_flag_in_the_manual_exists(capsys):
    import compare
    import export
    import generate
    import rescore
    import score
    import task
    import train

    tasks = [(task, [name, action]) for name in task.RECIPES for action in ("train", "eval", "run")]
    for module, words in [
        *((m, []) for m in (train, generate, score, compare, rescore, export)),
        *tasks,
    ]:
        with pytest.raises(SystemExit):
            module.main([*words, "--help"])
    known = capsys.readouterr().out + "".join(
        path.read_text("utf-8")
        for path in [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("tests/stress/*.py")]
    )
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    flag = r"(?<![\w-])(?<!xcode-select )--[a-z][a-z-]*"
    assert set(re.findall(flag, manual)) <= set(re.findall(flag, known))


def test_the_readmes_command_gives_its_passage(command):
    import generate

    readme = (ROOT / "README.md").read_text("utf-8")
    line, passage = re.search(r"\$ python generate\.py (.*)\n(.*\n)", readme).groups()
    model, *flags = shlex.split(line)
    assert command(generate, ROOT / model, *flags).out == passage
