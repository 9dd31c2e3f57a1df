"""A message that names a flag which the user did not type says where its value came from."""

import argparse
import re
from collections.abc import Iterator
from contextlib import contextmanager

from rnnlab.errors import UserError
from rnnlab.training.presets import PRESETS
from rnnlab.training.settings import as_given

FLAG = re.compile(r"(?<!\S)--([a-z]+(?:-[a-z]+)*)")


@contextmanager
def naming_origins(args: argparse.Namespace) -> Iterator[None]:
    """The code that refuses a setting does not know where its value came from."""
    try:
        yield
    except UserError as error:
        error.args = (" ".join([str(error), *origins(str(error), args)]),)
        raise


def origins(message: str, args: argparse.Namespace) -> Iterator[str]:
    """A sentence for each flag in the message that a preset or an environment variable has set."""
    preset = {} if args.resume else PRESETS.get(getattr(args, "preset", ""), {})
    variables = getattr(args, "variables", {})
    for name in dict.fromkeys(flag.replace("-", "_") for flag in FLAG.findall(message)):
        if name in variables:
            value = getattr(args, name)
            yield f"The environment variable {variables[name]} sets {as_given(name, value)}."
        elif name in preset and name not in args:
            yield f"--preset {args.preset} sets {as_given(name, preset[name])}."
