"""Device-independent descriptions of the kernels: their inputs, outputs and gradients.

In shapes, T is the number of time steps, B the batch size, H the hidden size, D the embedding size
and N the vocabulary size.
"""

from collections.abc import Callable, Sequence
from math import prod

from rnnlab.backend import Node, T, Tensor, theano
from rnnlab.compiler import expression as e
from rnnlab.compiler.expression import Expr, Place
from rnnlab.compiler.schedule import Backward, Forward
from rnnlab.compiler.source import in_units

Shape = tuple[int | Tensor, ...]
Tensors = list[Tensor]
Gradients = dict[str, Tensor]  # the gradient for each input, by the input's name
MakeOp = Callable[["Call"], "Kernel"]


class Call:
    """The signature of one kernel function.

    `inputs` and `outputs` map each array's name to its shape, written with named sizes such as "T B
    H". The shape "" is a scalar. A shape that starts with "*" gives only the number of entries. An
    output's shape may also be the name of an input with the same shape. The inputs listed in
    `integers` are int32, and the first `in_place` inputs are overwritten and returned.
    """

    function: str
    inputs: dict[str, str]
    outputs: dict[str, str] = {}
    integers: tuple[str, ...] = ()
    in_place = 0

    @property
    def sizes(self) -> list[str]:
        """The names of the sizes in the input shapes, in order of first appearance."""
        names = (size for shape in self.inputs.values() for size in shape.lstrip("*").split())
        return [size for size in dict.fromkeys(names) if size.isidentifier()]

    def output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape]:
        given = dict(zip(self.inputs, input_shapes, strict=True))
        sizes: dict[str, int | Tensor] = {}
        for name, shape in self.inputs.items():
            sizes = dict(zip(shape.split(), given[name], strict=False)) | sizes

        def value(size: str) -> int | Tensor:
            terms = (term.split("*") for term in size.split("+"))
            return sum(prod(int(f) if f.isdigit() else sizes[f] for f in term) for term in terms)

        shapes = [*list(self.inputs)[: self.in_place], *self.outputs.values()]
        return [given[s] if s in given else tuple(map(value, s.split())) for s in shapes]

    def gradients(self, kernel: MakeOp, inputs: Tensors, outputs: Tensors, d: Tensors) -> Gradients:
        """Return the gradients of a kernel's inputs by name, given the gradient `d` of each output.

        `kernel` turns another call, such as this one's backward pass, into an op on the same
        device.
        """
        return {}


class Kernel(theano.Op):
    """A Theano op that runs one `Call`. Each device has a subclass that implements it."""

    __props__ = ("key",)
    key: str
    sibling: MakeOp  # creates the Theano op for another kernel on the same device

    def __init__(self, call: Call) -> None:
        self.call, self.destroy_map = call, {n: [n] for n in range(call.in_place)}

    def __getstate__(self) -> dict[str, str]:
        return {"key": self.key}  # Theano's compile cache pickles ops to tell them apart

    def __str__(self) -> str:
        return f"{type(self).__name__}{{{self.call.function}}}"

    def __call__(self, *values: Tensor, **options: object) -> Tensors:
        return super().__call__(*values, return_list=True)

    def make_node(self, *values: Tensor) -> Node:
        call, dtype = self.call, T.as_tensor_variable(values[0]).dtype
        inputs = {
            name: T.cast(T.as_tensor_variable(value), "int32" if name in call.integers else dtype)
            for name, value in zip(call.inputs, values, strict=True)
        }
        outputs = [
            inputs[shape].type()
            if shape in inputs
            else T.tensor(dtype, [False] * len(shape.split()))
            for shape in [*list(inputs)[: call.in_place], *call.outputs.values()]
        ]
        return theano.Apply(self, list(inputs.values()), outputs)

    def infer_shape(self, node: Node, shapes: list[Shape]) -> list[Shape]:
        return self.call.output_shapes(shapes)

    def L_op(self, inputs: Tensors, outputs: Tensors, d: Tensors) -> Tensors:
        found = self.call.gradients(self.sibling, inputs, outputs, d)
        return [
            found[name] if name in found else theano.gradient.grad_not_implemented(self, n, value)
            for n, (name, value) in enumerate(zip(self.call.inputs, inputs, strict=True))
        ]


class Embed(Call):
    """Looks up the embedding vector of each token id."""

    function, integers = "embed", ("ids",)
    inputs, outputs = {"E": "D N", "ids": "T B"}, {"x": "T B D"}

    @staticmethod
    def plain(E: Tensor, ids: Tensor) -> Tensor:
        """Return the plain Theano expression that this kernel replaces."""
        return E.T[ids]

    def gradients(self, kernel: MakeOp, inputs: Tensors, outputs: Tensors, d: Tensors) -> Gradients:
        return {"E": kernel(EmbedGrad())(*inputs, *d)[0]}


class EmbedGrad(Call):
    function, integers = "embed_grad", ("ids",)
    inputs, outputs = Embed.inputs | {"dx": "T B D"}, {"dE": "D N"}


class Transpose(Call):
    function, inputs, outputs = "transpose", {"from": "M N"}, {"to": "N M"}

    def gradients(self, kernel: MakeOp, inputs: Tensors, outputs: Tensors, d: Tensors) -> Gradients:
        return {"from": kernel(self)(*d)[0]}


class Logits(Call):
    """Computes the logits of the whole vocabulary from the hidden states."""

    function = "all_logits"
    inputs, outputs = {"states": "T B H", "V": "N H", "c": "N"}, {"logits": "T B N"}

    @staticmethod
    def plain(states: Tensor, V: Tensor, c: Tensor) -> Tensor:
        return T.dot(states, V.T) + c


class SoftmaxLosses(Call):
    """Computes each target's weighted cross-entropy from the hidden states."""

    function, integers = "softmax_losses", ("y",)
    inputs = {"states": "T B H", "V": "N H", "c": "N", "y": "T B", "weights": "T B"}
    outputs = {"losses": "T B"}

    @staticmethod
    def plain(states: Tensor, V: Tensor, c: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        """Return the per-token losses in plain Theano.

        The kernel replaces only this exact expression, so an edited loss runs without it.
        """
        logits = Logits.plain(states, V, c).reshape((y.size, -1))
        return T.nnet.crossentropy_softmax_1hot(logits, y.flatten())[0].reshape(y.shape) * weights

    def gradients(self, kernel: MakeOp, inputs: Tensors, outputs: Tensors, d: Tensors) -> Gradients:
        _, *parts = kernel(SoftmaxCost())(*inputs[:-1], inputs[-1] * d[0])
        return dict(zip(self.inputs, parts[:3], strict=False))


class SoftmaxCost(SoftmaxLosses):
    """Computes the summed cross-entropy and its gradients in one pass over the logits."""

    function = "softmax_cost"
    outputs = {"cost": "", "dstates": "T B H", "dV": "N H", "dc": "N", "losses": "T B"}

    @staticmethod
    def plain(states: Tensor, V: Tensor, c: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        return SoftmaxLosses.plain(states, V, c, y, weights).sum()

    def gradients(self, kernel: MakeOp, inputs: Tensors, outputs: Tensors, d: Tensors) -> Gradients:
        is_one = T.extract_constant(d[0]) == 1
        parts = (part if is_one else d[0] * part for part in outputs[1:4])
        return dict(zip(self.inputs, parts, strict=False))


class Products(Call):
    """A batch of K matrix products. With `transposed`, each right-hand matrix is transposed."""

    outputs = {"C": "K m n"}

    def __init__(self, transposed: bool) -> None:
        self.transposed, self.function = transposed, "products" + "_transposed" * transposed
        self.inputs = {"A": "K m k", "B": "K n k" if transposed else "K k n"}

    def gradients(self, kernel: MakeOp, inputs: Tensors, outputs: Tensors, d: Tensors) -> Gradients:
        (A, B), (dC,) = inputs, d
        left, right = (dC, A) if self.transposed else (A, dC)
        return {
            "A": kernel(Products(not self.transposed))(dC, B)[0],
            "B": kernel(Products(False))(left.transpose(0, 2, 1), right)[0],
        }


class Product(Call):
    """A `T.dot(x, M)` outside any loop. With `transposed`, it computes `T.dot(x, M.T)`."""

    function, outputs = "dot", {"y": "T B n"}

    def __init__(self, transposed: bool) -> None:
        self.transposed = transposed
        self.inputs = {"x": "T B k", "M": "n k" if transposed else "k n"}

    def gradients(self, kernel: MakeOp, inputs: Tensors, outputs: Tensors, d: Tensors) -> Gradients:
        dx, dM = kernel(ProductGrad(self.transposed))(*inputs, *d)
        return {"x": dx, "M": dM}


class ProductGrad(Product):
    function, outputs = "dot_grad", {"dx": "x", "dM": "M"}

    def __init__(self, transposed: bool) -> None:
        super().__init__(transposed)
        self.inputs["dy"] = "T B n"


class Rows(Call):
    """A kernel that processes each row of W numbers independently, as a layer norm does.

    `kinds` gives each array's kind: "row" has W numbers per row, "column" one number per row,
    "vector" W numbers that all rows share, and "scalar" one shared number. `writes` gives each
    output's expression. The rows are divided into `parts` chunks, and an output of kind "vector"
    holds one partial sum per chunk.
    """

    function = "rows"

    def __init__(self, kinds: dict[str, str], writes: dict[str, Expr], rank: int, parts: int):
        self.kinds, self.writes, self.rank, self.parts = kinds, writes, rank, parts
        rows = "TB"[3 - rank :]
        read = {"row": " ".join(rows + "W"), "column": "*" + "*".join(rows), "vector": "*W"}
        written = {"row": read["row"], "column": " ".join(rows), "vector": f"{parts} W"}
        self.inputs = {a: read.get(kinds[a], "*1") for a in kinds if a not in writes}
        self.outputs = {a: written[kinds[a]] for a in writes}


class RowsForward(Rows):
    """The forward pass of a row-wise kernel, such as a layer norm, with one output.

    Its backward kernel is derived from that output's expression.
    """

    def __init__(self, result: Expr, kinds: dict[str, str], rank: int, parts: int) -> None:
        kinds = kinds | {"out": "row" if result.wide else "column"}
        super().__init__(kinds, {"out": result}, rank, parts)

    def gradients(self, kernel: MakeOp, inputs: Tensors, outputs: Tensors, d: Tensors) -> Gradients:
        result = self.writes["out"]
        seed = e.read(Place("out", wide=result.wide))
        if not result.wide:  # The result is one number per row, so only column 0 gets its gradient.
            seed = e.apply(e.scalar.mul, seed, e.apply(e.scalar.eq, e.COLUMN, e.ZERO))
        found = e.backward([(result, seed)], inputs_are_finite=False)
        has_switch = any(n.op == e.scalar.switch for n in e.levels([result]))
        kinds, writes = dict(self.kinds), {}
        for name in self.inputs:
            part = found[e.read(Place(name, wide=(wide := kinds[name] in ("row", "vector"))))]
            writes["d" + name] = part if wide else e.node(e.SUM, (part,))
            kinds["d" + name] = kinds[name] if wide else "column"
        parts, gradients = kernel(Rows(kinds, writes, self.rank, self.parts))(*inputs, *d), {}
        for name, like, part in zip(self.inputs, inputs, parts, strict=True):
            if kinds[name] in ("vector", "scalar"):
                part = part.sum(axis=0 if kinds[name] == "vector" else None)
            pad = T.shape_padright if kinds[name] == "column" else T.shape_padleft
            part = pad(part, like.ndim - part.ndim)
            part = T.patternbroadcast(part, like.broadcastable)
            if has_switch and like.owner and isinstance(like.owner.op, T.Elemwise):
                # Theano differentiates what comes before this kernel. It keeps a zero gradient from
                # becoming NaN (0 · inf) only if the zero comes from a switch.
                part = T.switch(T.eq(part, 0), 0, part)
            gradients[name] = part
        return gradients


class SquaredNorm(Call):
    function, inputs, outputs = "squared_norm", {"gradient": "*size"}, {"result": ""}


class LayerForward(Call):
    """Runs a recurrent layer over a batch, and returns each state at every time step.

    It includes the input projection U·x + b if the layer has one. The last output, "saved", holds
    the intermediate values that the backward pass needs.
    """

    function = "layer_forward"

    def __init__(self, sweep: Forward) -> None:
        self.sweep, step = sweep, sweep.step
        G, states = len(step.Ux), range(len(step.old))
        self.inputs = {"x": "T B D", "mask": "T B", "U": f"{G} H D", "b": f"{G} H"}
        if step.given:
            self.inputs = {x.data.array: "T B H" for x in step.given} | {"mask": "T B"}
        self.inputs |= {"masks": f"T B {step.masks}*H"} if step.masks else {}
        self.inputs |= {f"start{n}": "B H" for n in states}
        self.inputs |= {w: "*" + in_units(size, step.H, 2) for w, size in step.weights.items()}
        self.outputs = {f"out{n}": "T B H" for n in states}
        self.outputs["saved"] = "T+1 B " + in_units(sweep.widths["saved"], step.H)

    def gradients(self, kernel: MakeOp, inputs: Tensors, outputs: Tensors, d: Tensors) -> Gradients:
        disconnected = theano.gradient.DisconnectedType
        with_gradient = [
            n for n, part in enumerate(d[:-1]) if not isinstance(part.type, disconnected)
        ]
        call = LayerBackward(self, with_gradient)
        parts = kernel(call)(*inputs, outputs[-1], *(d[n] for n in with_gradient))
        found = dict(zip(call.outputs.values(), parts, strict=True))
        return found | ({"masks": inputs[4].zeros_like()} if "masks" in self.inputs else {})


class LayerBackward(Call):
    """Backpropagates through time. `with_gradient` lists the states that receive a gradient."""

    function = "layer_backward"

    def __init__(self, forward: LayerForward, with_gradient: Sequence[int]) -> None:
        self.sweep = Backward(forward.sweep, with_gradient)
        self.inputs = forward.inputs | {"saved": forward.outputs["saved"]}
        self.inputs |= {f"dout{n}": "T B H" for n in with_gradient}
        self.outputs = {"d" + name: name for name in forward.inputs if "mask" not in name}


class Update(Call):
    """Applies an optimizer's rule to one parameter.

    The expressions in `results` overwrite the first inputs: the parameter and its optimizer state.
    """

    function = "update"

    def __init__(self, results: list[Expr], inputs: dict[str, str]) -> None:
        self.results, self.inputs, self.in_place = results, inputs, len(results)
