"""The manual's examples run, and its flags, links and paths exist."""

import argparse
import ast
import doctest
import functools
import importlib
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


FLAG = r"(?<![\w-])(?<!xcode-select )--[a-z][a-z0-9-]*"
COMMANDS = ("train", "generate", "score", "compare", "rescore", "export", "task")
MAKE_TARGETS = {"train": "train.py", "reproduce": "benchmarks/reproduce.py"}
# A command's name, with the subcommands of task.py, or the target of make that runs it.
COMMAND = (
    rf"(?<![\w/])((?:{'|'.join(COMMANDS)}|benchmarks/\w+|tests/stress/\w+)\.py"
    r"(?: (?:tag|classify|translate|compose)(?: (?:train|eval|run))?)?)"
    rf"|make ({'|'.join(MAKE_TARGETS)})"
)


def flags_of_parser(parser, subcommands=()):
    """Return the flags that a parser takes after these subcommands, or by default after any."""
    flags = set(parser._option_string_actions)
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name in subcommands[:1] or action.choices:
                flags |= flags_of_parser(action.choices[name], subcommands[1:])
    return flags


@functools.cache
def flags_of(command):
    """Return the flags of a command such as `score.py` or `task.py tag run`."""
    script, *subcommands = command.split()
    if "/" not in script:
        parser = importlib.import_module(script.removesuffix(".py")).make_parser()
        return flags_of_parser(parser, subcommands)
    # A benchmark builds its parser as it runs, so its flags are read from its source.
    source = (ROOT / script).read_text("utf-8")
    return set(re.findall(FLAG, source)) | (
        flags_of("train.py") if "train.main" in source else set()
    )


def commands_in(text):
    return [script or MAKE_TARGETS[target] for script, target in re.findall(COMMAND, text)]


def misplaced_flags(page):
    """Yield each flag that is not taken by the command that the Markdown gives it to.

    In code, that is the last command before the flag. In the first column of a table, it is the
    command in that column's header. Otherwise it is any command that the section names, and by
    default train.py.
    """
    for section in re.split(r"^##+ ", page.replace("\\\n", ""), flags=re.MULTILINE):
        in_section = commands_in(section) or ["train.py"]
        is_code, header = False, None
        for line in section.splitlines():
            is_code ^= line.startswith("```")
            first_cell = line.split("|")[1] if line.startswith("|") else ""
            header = None if not first_cell else first_cell if header is None else header
            for flag in re.finditer(FLAG, line):
                before = line[: flag.start()]
                in_code = commands_in(before if is_code else before.rpartition("`")[2])[-1:]
                in_header = commands_in(header) if header and before.count("|") == 1 else []
                commands = in_code or in_header or in_section
                if not any(flag[0] in flags_of(command) for command in commands):
                    yield f"{flag[0]} is not a flag of {' or '.join(sorted(set(commands)))}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_flag_belongs_to_its_command(page):
    assert not list(misplaced_flags(page.read_text("utf-8")))


@pytest.mark.parametrize(
    "text",
    [
        "```sh\npython train.py --data a.txt\npython generate.py m.dat \\\n  --epochs 3\n```",
        "Use `train.py`, and then `score.py m.dat --epochs 3`.",
        "`task.py tag run --epochs 3` is not `task.py tag train`.",
        "After `train.py`:\n\n| `score.py` option | what |\n|---|---|\n| `--epochs` | a count |",
        "## One\n`train.py`\n## Two\n`score.py` takes `--epochs`.",
        'Run `make train ARGS="--beam 3"`, and then `generate.py`.',
        "Give `--no-such-flag`.",
    ],
)
def test_a_flag_under_the_wrong_command_is_found(text):
    assert len(list(misplaced_flags(text))) == 1


def test_the_readmes_command_gives_its_passage(command):
    import generate

    readme = (ROOT / "README.md").read_text("utf-8")
    line, passage = re.search(r"\$ python generate\.py (.*)\n(.*\n)", readme).groups()
    model, *flags = shlex.split(line)
    assert command(generate, ROOT / model, *flags).out == passage
