"""The signatures and source of the forward and backward kernels of a multi-head recurrent step."""

from collections.abc import Callable, Collection, Sequence
from math import prod
from pathlib import Path
from string import Template

from rnnlab.backend import theano
from rnnlab.compiler import expression as e
from rnnlab.compiler.calls import Call, Gradients, MakeOp, Tensors
from rnnlab.compiler.heads import tensors
from rnnlab.compiler.heads.passes import BlockWriter, MatrixPass, Store, aligned
from rnnlab.compiler.heads.tensors import Access, read
from rnnlab.compiler.heads.tracer import HeadStep, StatePart

# The most states per head that the forward pass saves. The backward pass recomputes the others.
CHECKPOINTS = 16


class HeadsCall(Call):
    """The base of the forward and backward multi-head kernels: memory layout and code generation.

    `row_padding` extra entries follow each row of a matrix state, to avoid bank conflicts in a
    GPU's shared memory.
    """

    is_backward = False
    accumulated: Sequence[str] = ()  # the outputs that the kernel adds to, so they start as zeros

    def __init__(self, step: HeadStep, row_padding: int) -> None:
        self.step, self.row_padding = step, row_padding
        # The location of each part of a head's states in its working memory.
        self.in_work: dict[str, Access] = {}
        self.state_size = 0
        for part in step.parts:
            shape = part.access.shape
            strides = (shape[1] + row_padding, 1) if len(shape) == 2 else (1,) * len(shape)
            offsets = (self.state_size,) * step.heads
            self.in_work[part.access.array] = Access("state", offsets, shape, strides)
            self.state_size += aligned(prod(shape[:1]) * prod(strides[:1]))
        nodes = tensors.in_order(next_value(part) for part in step.parts)
        self.reads = [node.data for node in nodes if node.op == e.READ]
        used = {access.array for access in self.reads}
        self.arrays = {name: array for name, array in step.arrays.items() if name in used}
        self.inputs = {"mask": "T B"} | {
            name: f"{'T B ' * array.is_sequence}{len(array.columns)}"
            for name, array in self.arrays.items()
        }
        self.checkpoints_shape = f"{CHECKPOINTS} B {step.heads * self.state_size}"

    def stores(self) -> dict[str, list[Store]]:
        """Return the assignments that fill each placeholder of the template loop.c, by name."""
        raise NotImplementedError

    def prefetched(self) -> dict[str, list[Access]]:
        raise NotImplementedError

    def sequence_reads(self) -> list[Access]:
        sequences = [name for name, array in self.arrays.items() if array.is_sequence]
        return [access for access in self.reads if access.array in sequences]

    def element(self, access: Access, indices: str, row: str = "row") -> str:
        """Return C for one array element of head h and sentence b. `row` is C for t·B + b."""
        if (part := access.array.removeprefix("d")) in self.in_work:
            access = self.in_work[part]._replace(array=access.array.replace(part, "state"))
        *leading, width = (self.inputs | self.outputs).get(access.array, "0").split()
        terms = [f"{row if leading[0] == 'T' else 'b'} * {width}"] if leading else []
        terms.append(head_offset(access.offsets))
        terms += [f"{i} * {stride}" for i, stride in zip(indices, access.strides, strict=False)]
        return f"{access.array}[{' + '.join(terms)}]"

    def source(self, write_pass: Callable[[MatrixPass], list[str]]) -> tuple[str, int]:
        """Return the C function `run_head`, and how many numbers of working memory it needs."""
        blocks = {
            name: BlockWriter(stores, self.element, write_pass)
            for name, stores in self.stores().items()
        }
        code = {name: "\n".join(block.lines()) for name, block in blocks.items()}
        for name, accesses in self.prefetched().items():
            code[name] = "\n".join(
                f"PREFETCH(&{self.element(access, '', 'next_row')}, {prod(access.shape)});"
                for access in accesses
            )
        work_size = (1 + self.is_backward) * self.state_size
        work_size += max(block.memory_used for block in blocks.values())
        # Placeholders of the other pass (forward or backward) stay unfilled, and `#if` drops them.
        source = Template(Path(__file__).with_name("loop.c").read_text("utf-8")).safe_substitute(
            code,
            heads=self.step.heads,
            state_size=self.state_size,
            work_size=work_size,
            checkpoints=CHECKPOINTS,
            is_backward=int(self.is_backward),
            parameters=self.parameters,
        )
        return source, work_size

    @property
    def parameters(self) -> str:
        arrays = (f"real *{name}" for name in self.inputs | self.outputs)
        return ", ".join(["int64_t T", "int64_t B", *arrays])

    @property
    def arguments(self) -> str:
        return ", ".join(["T", "B", *self.inputs, *self.outputs])


class HeadsForward(HeadsCall):
    """Runs a multi-head layer forward, and returns its final states.

    The states listed in `traced` are also returned at every time step.
    """

    function = "heads_forward"

    def __init__(self, step: HeadStep, row_padding: int, traced: Collection[int]) -> None:
        super().__init__(step, row_padding)
        sizes = list(enumerate(step.state_sizes))
        self.inputs |= {f"start{n}": f"B {size}" for n, size in sizes}
        self.outputs = {f"final{n}": f"B {size}" for n, size in sizes}
        self.outputs |= {f"trace{n}": f"T B {size}" for n, size in sizes if n in traced}
        self.outputs["checkpoints"] = self.checkpoints_shape

    def stores(self) -> dict[str, list[Store]]:
        parts = self.step.parts
        return {
            "load_start": [Store(part.access, read(within("start", part))) for part in parts],
            "advance": [Store(part.access, next_value(part)) for part in parts],
            "store_traces": [
                Store(within("trace", part), read(part.access))
                for part in parts
                if f"trace{part.state}" in self.outputs
            ],
            "store_final": [Store(within("final", part), read(part.access)) for part in parts],
        }

    def prefetched(self) -> dict[str, list[Access]]:
        traces = [store.target for store in self.stores()["store_traces"]]
        return {"prefetch": self.sequence_reads() + traces}

    def gradients(self, kernel: MakeOp, inputs: Tensors, outputs: Tensors, d: Tensors) -> Gradients:
        arriving = {
            name: gradient
            for name, gradient in zip(self.outputs, d, strict=True)
            if not isinstance(gradient.type, theano.gradient.DisconnectedType)
        }
        call = HeadsBackward(self, arriving)
        given = dict(zip(self.inputs, inputs, strict=True)) | {"checkpoints": outputs[-1]}
        given |= {"d" + name: gradient for name, gradient in arriving.items()}
        results = kernel(call)(*(given[name] for name in call.inputs))
        found = {name[1:]: result for name, result in zip(call.outputs, results, strict=True)}
        for name, array in self.arrays.items():
            if array.is_shared and array.is_sequence:
                T, B = given["mask"].shape
                found[name] = found[name].reshape((T, B, self.step.heads, -1)).sum(axis=2)
            elif array.is_shared:
                found[name] = found[name].reshape((-1, given[name].shape[0])).sum(axis=0)
            found[name] = theano.tensor.patternbroadcast(found[name], given[name].broadcastable)
        return found


class HeadsBackward(HeadsCall):
    """Backpropagates through a multi-head layer.

    `arriving` names the forward kernel's outputs that have a gradient.

    The gradients of the sequences and weights are added up, so those outputs must start as zeros.
    """

    function, is_backward = "heads_backward", True

    def __init__(self, forward: HeadsForward, arriving: Collection[str]) -> None:
        super().__init__(step := forward.step, forward.row_padding)
        self.inputs["checkpoints"] = self.checkpoints_shape
        self.inputs |= {"d" + name: forward.outputs[name] for name in arriving}
        self.outputs = {}
        for name, array in self.arrays.items():
            width = len(array.columns) * (step.heads if array.is_shared else 1)
            self.outputs["d" + name] = f"{'T ' * array.is_sequence}B {width}"
        self.accumulated = list(self.outputs)
        self.outputs |= {f"dstart{n}": f"B {size}" for n, size in enumerate(step.state_sizes)}

    def gradient_of(self, access: Access) -> Access:
        """Return where a value's gradient is stored.

        Heads that share an array each have their own copy.
        """
        array = self.arrays.get(access.array)
        between = len(array.columns) if array and array.is_shared else 0
        offsets = tuple(offset + h * between for h, offset in enumerate(access.offsets))
        return access._replace(array="d" + access.array, offsets=offsets)

    def stores(self) -> dict[str, list[Store]]:
        parts, gradient_of = self.step.parts, self.gradient_of
        seeds = [(next_value(p), p.access.shape, read(gradient_of(p.access))) for p in parts]
        gradients = tensors.backward(seeds)

        def from_outside(array: str) -> list[Store]:
            return [
                Store(gradient_of(part.access), read(within(array, part)), "+=")
                for part in parts
                if f"{array}{part.state}" in self.inputs
            ]

        return {
            "load_dfinal": from_outside("dfinal"),
            "advance": [Store(p.access, next_value(p)) for p in parts if p.access in self.reads],
            "add_dtraces": from_outside("dtrace"),
            "differentiate": [
                Store(gradient_of(p.access), gradients[read(p.access)]) for p in parts
            ]
            + [
                Store(gradient_of(access), gradients[read(access)], "+=")
                for access in self.reads
                if access.array in self.arrays
            ],
            "store_dstart": [
                Store(within("dstart", p), read(gradient_of(p.access))) for p in parts
            ],
        }

    def prefetched(self) -> dict[str, list[Access]]:
        reads = self.sequence_reads()
        dtraces = [within("dtrace", part) for part in self.step.parts]
        dtraces = [access for access in dtraces if access.array in self.inputs]
        return {"prefetch": reads, "prefetch_gradients": [*map(self.gradient_of, reads), *dtraces]}


def next_value(part: StatePart) -> e.Expr:
    assert part.next_value
    return part.next_value


def within(array: str, part: StatePart) -> Access:
    """Return where a part of a state lies in an array shaped like that state, such as start0."""
    return part.access._replace(array=f"{array}{part.state}")


def head_offset(offsets: tuple[int, ...]) -> str:
    """Return a C expression for offsets[h], where h is the head's index at run time."""
    stride = offsets[1] - offsets[0] if len(offsets) > 1 else 0
    if all(offset == offsets[0] + h * stride for h, offset in enumerate(offsets)):
        return f"{offsets[0]} + h * {stride}"
    return "(" + "".join(f"h == {h} ? {offset} : " for h, offset in enumerate(offsets)) + "0)"
