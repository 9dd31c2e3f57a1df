"""The fused Ops: what each takes and gives, and its gradient."""

from typing import Any, ClassVar

from rnnlab.backend import T, Tensor
from rnnlab.kernels.kernel import Kernel, is_disconnected, no_gradient


class Embed(Kernel):
    function, sources, integers = "embed", ("embedding.c",), ("ids",)
    inputs = {"E": "D N", "ids": "T B"}
    outputs = {"x": "T B D"}

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True], [False]]

    def grad(self, inputs: list[Tensor], gradients: list[Tensor]) -> list[Tensor]:
        return [EmbedGrad()(*inputs, *gradients), no_gradient()]


class EmbedGrad(Kernel):
    function, sources, integers = "embed_grad", ("embedding.c",), ("ids",)
    inputs = Embed.inputs | {"dx": "T B D"}
    outputs = {"dE": "D N"}


class Transpose(Kernel):
    function, sources = "transpose", ("embedding.c",)
    inputs, outputs = {"from": "M N"}, {"to": "N M"}

    def grad(self, inputs: list[Tensor], gradients: list[Tensor]) -> list[Tensor]:
        return [self(*gradients)]


class SoftmaxLosses(Kernel):
    """weight · −log softmax(V·s + c)[y] at each position. It has no gradient."""

    function, sources, integers = "softmax_losses", ("matmul.c", "softmax.c"), ("y",)
    inputs = {"states": "T B H", "V": "N H", "c": "N", "y": "T B", "weights": "T B"}
    outputs = {"losses": "T B"}


class SoftmaxCost(SoftmaxLosses):
    """The sum of those losses. The gradients come with it, while the logits are in cache."""

    function, default_output = "softmax_cost", 0
    outputs = {"cost": "", "dstates": "T B H", "dV": "N H", "dc": "N", "losses": "T B"}

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[name in ("states", "V", "c")] + [False] * 4 for name in self.inputs]

    def L_op(
        self, inputs: list[Tensor], outputs: list[Tensor], gradients: list[Tensor]
    ) -> list[Tensor]:
        return [gradients[0] * part for part in outputs[1:4]] + [no_gradient(), no_gradient()]


class Recurrence(Kernel):
    """What a layer's way forward and way back have in common."""

    __props__ = ("function", "cell_source", "cell")
    integers = ("variant",)
    saved: ClassVar = {"gates": "T B G H", "trace": "S T+1 B H", "kept": "T B H"}

    def __init__(self, cell_source: str, cell: tuple[tuple[str, int], ...]) -> None:
        self.cell_source, self.cell = cell_source, cell
        self.sources = ("matmul.c", "step.c", cell_source, "sequence.c")
        self.macros = {"STATES": 1, "PEEPHOLES": 0, "RESET": 0} | dict(cell)

    def c_checks(self) -> list[str]:
        return ["G == GATES", "S == STATES", "K == PEEPHOLES"]

    def __str__(self) -> str:
        return f"{type(self).__name__}{{{self.cell_source}}}"


class Sequence(Recurrence):
    """One layer over a masked batch, input product included: its outputs and final states."""

    function = "sequence"
    inputs = {"x": "T B D", "mask": "T B", "U": "G H D", "W": "G H H", "b": "G H", "P": "K H",
              "start": "S B H", "variant": ""}  # fmt: skip
    outputs = {"out": "T B H", "final": "S B H"} | Recurrence.saved

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[name not in ("mask", "variant")] * 2 + [False] * 3 for name in self.inputs]

    def L_op(
        self, inputs: list[Tensor], outputs: list[Tensor], gradients: list[Tensor]
    ) -> list[Tensor]:
        x, mask, U, W, _, P, _, variant = inputs
        dout, dfinal = (
            T.zeros_like(output) if is_disconnected(gradient) else gradient
            for output, gradient in zip(outputs[:2], gradients[:2], strict=True)
        )
        way_back = SequenceGrad(self.cell_source, self.cell)
        dx, *others = way_back(x, mask, U, W, P, variant, *outputs[2:], dout, dfinal)
        return [dx, no_gradient(), *others, no_gradient()]


class SequenceGrad(Recurrence):
    function = "sequence_grad"
    inputs = {name: shape for name, shape in Sequence.inputs.items() if name not in ("b", "start")}
    inputs |= Recurrence.saved | {"dout": "T B H", "dfinal": "S B H"}
    outputs = {"d" + name: Sequence.inputs[name] for name in ("x", "U", "W", "b", "P", "start")}


lstm_sequence = Sequence("lstm.c", (("GATES", 4), ("STATES", 2)))
peephole_sequence = Sequence("lstm.c", (("GATES", 4), ("STATES", 2), ("PEEPHOLES", 3)))
gru_sequence = Sequence("gru.c", (("GATES", 3), ("RESET", 1)))
simple_gru_sequence = Sequence("gru.c", (("GATES", 2),))
rnn_sequence = Sequence("rnn.c", (("GATES", 1),))


class SGD(Kernel):
    function, sources, destroy_map = "sgd", ("update.c",), {0: [0]}
    inputs = {"theta": "size", "gradient": "size", "scale": "", "rate": ""}


class RMSprop(Kernel):
    function, sources, destroy_map = "rmsprop", ("update.c",), {0: [0], 1: [1]}
    inputs = dict.fromkeys(["theta", "m", "gradient"], "size")
    inputs |= dict.fromkeys(["scale", "rate", "decay", "epsilon"], "")


class Adam(Kernel):
    function, sources, destroy_map = "adam", ("update.c",), {0: [0], 1: [1], 2: [2]}
    inputs = dict.fromkeys(["theta", "m", "v", "gradient"], "size")
    inputs |= dict.fromkeys(["scale", "rate", "momentum", "decay", "epsilon"], "")


class SquaredNorm(Kernel):
    function, sources = "squared_norm", ("update.c",)
    inputs, outputs = {"gradient": "size"}, {"result": ""}
