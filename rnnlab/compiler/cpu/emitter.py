"""Assembles each CPU kernel's C source from the .c files in this folder and generated code."""

from functools import cache
from pathlib import Path
from string import Template

from rnnlab.compiler import calls
from rnnlab.compiler.attention import AttentionCall
from rnnlab.compiler.cpu.embedding_calls import CatchUp, EmbeddingCall
from rnnlab.compiler.cpu.heads import heads_source
from rnnlab.compiler.cpu.layer import LayerWriter
from rnnlab.compiler.heads.calls import HeadsCall
from rnnlab.compiler.source import part_lines, update_lines
from rnnlab.system.batch_compile import END_SHARED


@cache
def read(name: str) -> str:
    return Path(__file__).with_name(f"{name}.c").read_text(encoding="utf-8")


def source_of(call: calls.Call) -> str:
    """Return a kernel's complete C: first the code that it shares with others, then its own."""
    libraries, code = libraries_and_code(call)
    return "".join(map(read, ["common", *libraries])) + END_SHARED + read("scratch") + code


def libraries_and_code(call: calls.Call) -> tuple[list[str], str]:
    """Return the names of the shared C files that a kernel needs, and the kernel's own C."""
    matmul = ["vector", "matmul"]
    if isinstance(call, calls.LayerForward | calls.LayerBackward):
        return matmul, LayerWriter(call.sweep).source(read("layer"), call, arguments(call))
    if isinstance(call, HeadsCall):
        return ["vector"], heads_source(call, read("heads"))
    if isinstance(call, AttentionCall):
        return ["vector"], call.constants + read("attention")
    if isinstance(call, calls.Update):
        return [], update(call)
    if isinstance(call, calls.SoftmaxLosses | calls.Logits):
        return matmul, read("softmax")
    if isinstance(call, calls.Products):
        return matmul, read("products")
    if isinstance(call, calls.Product):
        return matmul, f"enum {{ TRANSPOSED = {call.transposed:d} }};\n" + read("dot")
    if isinstance(call, calls.Rows):
        return [], rows(call)
    if isinstance(call, EmbeddingCall):
        return [], read("embedding") + read("deferred_decay") * isinstance(call, CatchUp)
    return [], read("norm")


def arguments(call: calls.Call) -> str:
    """Return the parameter list of a kernel's C function: the sizes, then the arrays."""
    arrays = call.inputs | call.outputs
    pointers = (f"real {'*' * bool(shape)}{name}" for name, shape in arrays.items())
    return ", ".join([*(f"i64 {size}" for size in call.sizes), *pointers])


def rows(call: calls.Rows) -> str:
    def column_loop(totals: dict[str, bool]) -> list[str]:
        sums = "".join(f" reduction({'max' if totals[t] else '+'} : {t})" for t in totals)
        return [f"#pragma omp simd{sums}\nfor (int j = 0; j < (int)W; j++) {{", ""]

    constants = f"const i64 parts = {call.parts}" + ", T = 1" * (call.rank == 2) + ";"
    part = "\n".join(part_lines(call.kinds, call.writes, column_loop))
    return Template(read("rows")).substitute(
        arguments=arguments(call), constants=constants, part=part
    )


def update(call: calls.Update) -> str:
    once, each = update_lines(call.results, call.inputs)
    parts = {"once": "\n".join(once), "each": "\n".join(each)}
    return Template(read("update")).substitute(parts, arguments=arguments(call))
