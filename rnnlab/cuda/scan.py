"""Runs `theano.scan` on the GPU, one step and one op at a time.

Theano's own loop allocates NumPy buffers, so it cannot be used. In Theano's terms, a loop has:

- recurrent outputs (mit-mot, mit-sot and sit-sot), whose earlier steps it reads through "taps";
- outputs that it never reads again (nit-sot);
- shared variables that it updates, such as the state of a random generator.

Each output has a circular buffer along its first axis, which may hold only the last few steps.
"""

from collections.abc import Callable, Container
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import theano
from theano.compile.function_module import FunctionMaker

from rnnlab.cuda.array import DeviceArray, empty
from rnnlab.cuda.elementwise import assign, copy
from rnnlab.cuda.registry import Implementation, Node, Variable, fits_on_gpu
from rnnlab.cuda.transfers import download, upload


def implement_scan(
    node: Node, static: Container[Variable], make_program: Callable[..., Any]
) -> Implementation | None:
    """Return a `scan`'s GPU implementation, or None if its outputs cannot be GPU arrays.

    `static` holds the outer graph's variables that depend only on the shapes of its inputs.
    """
    op = node.op
    if not all(map(fits_on_gpu, node.outputs[: op.n_outs + op.n_nit_sot])):
        return None
    inputs, outputs = list(map(theano.In, op.inputs)), list(map(theano.Out, op.outputs))
    graph = FunctionMaker(inputs, outputs, op.mode_instance, on_unused_input="ignore").fgraph

    # Sizes and indices stay on the host, where the step's ops need them.
    outer = op.outer_seqs(node.inputs) + op.outer_non_seqs(node.inputs)
    inner = op.inner_seqs(graph.inputs) + op.inner_non_seqs(graph.inputs)
    sizes = {
        inside: outside
        for inside, outside in zip(inner, outer, strict=True)
        if outside in static and not getattr(outside, "dtype", "").startswith("float")
    }
    on_gpu = [v for v in graph.inputs if v not in sizes and fits_on_gpu(v)]
    step = make_program(graph, on_gpu, sizes)

    lengths = range(op.nit_sot_arg_offset, op.nit_sot_arg_offset + op.n_nit_sot)
    buffers = range(op.seqs_arg_offset, op.nit_sot_arg_offset)
    host_inputs = [0, *lengths] + [
        n
        for n, variable in enumerate(node.inputs)
        if not fits_on_gpu(variable) or (variable in sizes.values() and n not in buffers)
    ]
    return Implementation(
        partial(run_scan, op, step),
        host_inputs,
        is_gpu_only=True,
        can_be_recorded=step.can_be_recorded and not op.as_while,
    )


def on_gpu(value: Any) -> DeviceArray:
    return value if isinstance(value, DeviceArray) else upload(np.asarray(value))


def run_scan(op: theano.Op, step: Callable[[list[Any]], list[Any]], *inputs: Any) -> list[Any]:
    arguments = list(inputs)
    planned_steps, sequences = int(arguments[0]), op.outer_seqs(arguments)
    if planned_steps < 1 or any(len(sequence) < planned_steps for sequence in sequences):
        raise ValueError(f"scan cannot take {planned_steps} steps over these sequences")
    starts = arguments[op.seqs_arg_offset : op.shared_arg_offset]
    in_place = getattr(op, "destroy_map", {})
    buffers = [start if n in in_place else copy(start) for n, start in enumerate(starts)]
    shared, constants = op.outer_shared(arguments), op.outer_non_seqs(arguments)

    for t in range(planned_steps):
        taps = [
            buffer[(t - min(offsets) + offset) % len(buffer)]
            for buffer, offsets in zip(buffers, op.tap_array[: op.n_outs], strict=False)
            for offset in offsets
        ]
        current = [sequence[t] for sequence in sequences]
        results = iter(step([*current, *taps, *shared, *constants]))
        for n in range(op.n_outs + op.n_nit_sot):
            for offset in op.mit_mot_out_slices[n] if n < op.n_mit_mot else [0]:
                result = on_gpu(next(results))
                if n == len(buffers):  # an output whose shape is known only after the first step
                    length = op.outer_nitsot(arguments)[n - op.n_outs]
                    buffers.append(empty([length, *result.shape], result.dtype))
                assign(buffers[n][(t - op.mintaps[n] + offset) % len(buffers[n])], result)
        shared = list(islice(results, op.n_shared_outs))
        if op.as_while and download(on_gpu(next(results))):
            break

    for n in range(op.n_mit_mot, len(buffers)):
        buffers[n] = in_time_order(buffers[n], t + 1 - op.mintaps[n], planned_steps - t - 1)
    return buffers + shared


def in_time_order(buffer: DeviceArray, written: int, skipped_steps: int) -> DeviceArray:
    """Return a `scan` output's circular buffer with its rows in time order.

    `written` counts the rows stored so far, including the initial states.
    """
    if written < len(buffer):
        assign(buffer[written:], 0)
        return buffer[: len(buffer) - skipped_steps]
    if oldest := written % len(buffer):
        rolled = empty(buffer.shape, buffer.dtype)
        assign(rolled[:-oldest], buffer[oldest:])
        assign(rolled[-oldest:], buffer[:oldest])
        return rolled
    return buffer
