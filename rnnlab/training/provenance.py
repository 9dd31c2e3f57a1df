"""A record of what determined a run besides its settings, so compare.py can tell runs apart."""

import ast
import hashlib
import inspect
import json
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from rnnlab import __version__
from rnnlab.backend import T, Tensor, theano
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Json
from rnnlab.compiler.plain_backend import Backend
from rnnlab.graph.dropout import Dropout
from rnnlab.graph.interfaces import Network, clone_model
from rnnlab.graph.rewriting import is_scan
from rnnlab.training.config import Config
from rnnlab.training.dataset import Dataset
from rnnlab.training.schedule import is_complete
from rnnlab.training.settings import Settings, without_folders
from rnnlab.training.state import TrainingState

MAX_WORDS = 2_000  # To hash a model's graph cheaply, a copy with at most this many words is used.
STOPPING_SETTINGS = {"max_sentences", "patience", "epochs"}


def provenance(data: Dataset, config: Config, script_digest: str, run_id: str) -> Json:
    """Return a checkpoint's record of the run's code, initial files, commands and past settings.

    `script_digest` is the hash of train.py's functions. A task has no such record.
    """
    if data.kind != LANGUAGE_MODEL:
        return {}
    code, resumed = code_digest(data.network) + script_digest, config.resumed
    flags = json.loads(json.dumps(without_folders(config.explicit)))
    command = {"flags": flags, "run": run_id, "release": __version__}
    if not resumed:
        names = filter(None, (config.model.init_from, config.model.embeddings))
        return {
            "code": code,
            "start": "".join(file_digest(Path(name).expanduser()) for name in names),
            "earlier": [],
            "unseen_below": data.unseen_below,
            "commands": [command],
        }

    # On resuming, record the old value of each changed setting that affects the weight updates.
    saved, state = resumed.get("provenance", {}), TrainingState(**resumed["progress"])
    before = resumed["settings"] | {"code": saved.get("code", code)}
    now = vars(config.optimization) | {"precision": config.run.precision, "code": code}
    ignored = {"optimizer", *STOPPING_SETTINGS}
    if config.optimization.schedule != "constant":
        ignored.remove("epochs")  # The number of epochs changes the cosine.
    changed = {n: before[n] for n in now if n not in ignored and before.get(n, now[n]) != now[n]}
    earlier = saved.get("earlier", []) + [changed | {"until_step": state.steps}] * bool(changed)

    # If this --resume changed a setting, add it to the commands that reproduce the run.
    commands = saved.get("commands", [])
    if commands and any(resumed["settings"].get(name) != flags[name] for name in flags):
        was_complete = is_complete(state, Settings.from_dict(resumed["settings"]))
        commands = [*commands, command | {"paused_at": None if was_complete else state.steps}]
    return saved | {"code": code, "earlier": earlier, "commands": commands}


def code_digest(network: Network) -> str:
    """Return a hash of the objective, the update rule and the initial weights for seed 0.

    They are built on a clone of the network, so that the run's own state is left alone.
    """
    smaller = {"word_dim": MAX_WORDS, "cutoffs": None} if network.word_dim > MAX_WORDS else {}
    clone = clone_model(network, backend=Backend(), **smaller)
    costs = clone.training_graph(Dropout(clone.config), **clone.functions.symbols())
    gradients = [T.tensor(clone.dtype, w.broadcastable) for w in clone.parameters.values()]
    updates = network.optimizer.updates(clone.parameters, gradients, *T.scalars(3))
    return graph_digest([*costs, *(variable for pair in updates for variable in pair)])


def source_digest(functions: Sequence[Callable[..., object]]) -> str:
    """Return a short hash of the functions' source code, ignoring comments and layout."""
    try:
        trees = [ast.parse(textwrap.dedent(inspect.getsource(each))) for each in functions]
    except (OSError, SyntaxError):  # The source has no file, or the file is being edited.
        return ""
    return hashlib.sha256("".join(map(ast.unparse, trees)).encode()).hexdigest()[:8]


def graph_digest(outputs: Sequence[Tensor], inputs: Sequence[Tensor] = ()) -> str:
    """Return a hash of a Theano graph's ops, connections and values, ignoring variable names."""
    numbering, digest = {variable: n for n, variable in enumerate(inputs)}, hashlib.sha256()

    def number_of(variable: Tensor) -> int:
        if variable not in numbering:
            numbering[variable] = len(numbering)
            is_shared = isinstance(variable, theano.compile.SharedVariable)
            if isinstance(variable, theano.Constant):
                digest.update(str(np.asarray(variable.data).tolist()).encode())
            elif is_shared and (value := np.asarray(variable.get_value())).dtype.kind == "f":
                digest.update(value.astype("float32").tobytes())
        return numbering[variable]

    for node in theano.gof.graph.io_toposort(inputs, outputs):
        op = node.op
        # An op's name does not show all its options, for example the bounds of grad_clip.
        numbers = {k: v for k, v in vars(op).items() if type(v) in (int, float)}
        description = [str(op), numbers]
        if is_scan(op):
            description = [graph_digest(op.outputs, op.inputs), op.truncate_gradient]
        wiring = [number_of(variable) for variable in (*node.inputs, *node.outputs)]
        digest.update(json.dumps([description, wiring], sort_keys=True).encode())
    digest.update(json.dumps(list(map(number_of, outputs))).encode())
    return digest.hexdigest()[:16]


def file_digest(path: Path) -> str:
    """Return a short hash of a file's contents, or an empty string if it is not a plain file."""
    if not path.is_file():  # A pipe cannot be read a second time.
        return ""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()[:8]
