"""What decides a run and is not among its settings, so that compare.py can tell runs apart."""

import ast
import hashlib
import inspect
import json
import textwrap
from collections.abc import Sequence
from pathlib import Path
from types import CodeType

import numpy as np

from rnnlab import __version__
from rnnlab.backend import T, Tensor, theano
from rnnlab.checkpoint.format import LANGUAGE_MODEL, Json
from rnnlab.compiler.plain_backend import Backend
from rnnlab.graph.dropout import Dropout
from rnnlab.graph.interfaces import Network, another
from rnnlab.graph.rewriting import is_scan
from rnnlab.training.dataset import Dataset
from rnnlab.training.progress import Progress
from rnnlab.training.settings import Choices, Settings, without_folders

MOST_WORDS = 2_000  # of the twin, to spare memory
ONLY_THE_END = {"max_sentences", "patience", "epochs"}  # but a schedule stretches with the epochs


def provenance(data: Dataset, settings: Settings, resumed: Json | None, loop: str) -> Json:
    """`resumed` is the `training` of the checkpoint that the run goes on from.

    `loop` is the digest of the function that trains.
    """
    if data.kind != LANGUAGE_MODEL:
        return {}
    code = code_digest(data.network) + loop
    if not resumed:
        names = filter(None, (settings.model.init_from, settings.model.embeddings))
        files = [Path(name).expanduser() for name in names]
        start = "".join(map(file_digest, files))
        return {"code": code, "start": start, "earlier": [], "unseen_below": data.unseen_below}

    saved = resumed.get("provenance", {})
    before = resumed["settings"] | {"code": saved.get("code", code)}
    now = vars(settings.optimization) | {"precision": settings.run.precision, "code": code}
    unused = {"optimizer", *ONLY_THE_END} - ({"epochs"} if now["schedule"] != "constant" else set())
    changed = {n: before[n] for n in now if n not in unused and before.get(n, now[n]) != now[n]}
    earlier = [changed | {"until_step": resumed["progress"]["steps"]}] if changed else []
    return saved | {"code": code, "earlier": saved.get("earlier", []) + earlier}


def commands(given: Choices, resumed: Json, run: str) -> list[Json]:
    """The flags of the run's start, and of each resuming that has changed a setting."""
    flags = json.loads(json.dumps(without_folders(given)))
    command = {"flags": flags, "run": run, "release": __version__}
    if not resumed:
        return [command]
    earlier, saved = resumed.get("provenance", {}).get("commands", []), resumed["settings"]
    if not earlier or all(saved.get(name) == flags[name] for name in flags):
        return earlier
    progress = Progress(**resumed["progress"])
    is_finished = progress.why_finished(Settings.of(saved).optimization) and progress.is_reported
    return [*earlier, command | {"paused_at": None if is_finished else progress.steps}]


def code_digest(network: Network) -> str:
    """Of the objective, the update rule and the weights that seed 0 starts from.

    A twin builds them, so the run's own state is left alone.
    """
    smaller = {"word_dim": MOST_WORDS, "cutoffs": None} if network.word_dim > MOST_WORDS else {}
    twin = another(network, backend=Backend(), **smaller)
    costs = twin.training_graph(Dropout(twin.config), **twin.functions.symbols())
    gradients = [T.tensor(twin.dtype, w.broadcastable) for w in twin.parameters.values()]
    updates = network.optimizer.updates(twin.parameters, gradients, *T.scalars(3))
    return graph_digest([*costs, *(variable for pair in updates for variable in pair)])


def source_digest(function: CodeType) -> str:
    """Comments and layout do not count."""
    try:
        source = ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
    except (OSError, SyntaxError):  # it has no file, or that is being edited
        return ""
    return hashlib.sha256(source.encode()).hexdigest()[:8]


def graph_digest(outputs: Sequence[Tensor], inputs: Sequence[Tensor] = ()) -> str:
    """Of its ops, their order and its numbers, but of no name."""
    places, digest = {variable: n for n, variable in enumerate(inputs)}, hashlib.sha256()

    def place(variable: Tensor) -> int:
        if variable not in places:
            places[variable] = len(places)
            is_shared = isinstance(variable, theano.compile.SharedVariable)
            if isinstance(variable, theano.Constant):
                digest.update(str(np.asarray(variable.data).tolist()).encode())
            elif is_shared and (value := np.asarray(variable.get_value())).dtype.kind == "f":
                digest.update(value.astype("float32").tobytes())
        return places[variable]

    for node in theano.gof.graph.io_toposort(inputs, outputs):
        op = node.op
        numbers = {k: v for k, v in vars(op).items() if type(v) in (int, float)}  # as grad_clip's
        title = [str(op), numbers]
        if is_scan(op):
            title = [graph_digest(op.outputs, op.inputs), op.truncate_gradient]
        wiring = [place(variable) for variable in (*node.inputs, *node.outputs)]
        digest.update(json.dumps([title, wiring], sort_keys=True).encode())
    digest.update(json.dumps(list(map(place, outputs))).encode())
    return digest.hexdigest()[:16]


def file_digest(path: Path) -> str:
    if not path.is_file():  # a pipe, which has been read
        return ""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()[:8]
