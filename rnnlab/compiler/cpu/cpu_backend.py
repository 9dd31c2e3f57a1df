"""The back end that runs a model on generated C kernels.

A word's embedding is a column of E (D, N). In row-major order, its entries would be spread over D
cache lines. So E, its gradient and its optimizer state are stored in column-major order, and the
kernels get their transposes, which need no copy.
"""

from rnnlab.backend import T, Tensor
from rnnlab.compiler import calls
from rnnlab.compiler.cpu.kernel import CpuKernel, openmp
from rnnlab.compiler.cpu.sparse_update import as_sparse, sparse_update, take_rows
from rnnlab.compiler.fusing import FusedBackend
from rnnlab.compiler.update_tracer import TracedUpdate
from rnnlab.graph.lazy_shared import LazyShared
from rnnlab.graph.rewriting import match


class CpuBackend(FusedBackend):
    samples_faster = True

    def __init__(self) -> None:
        super().__init__()
        self.lacks_threads = not openmp()

    def kernel(self, call: calls.Call) -> CpuKernel:
        return CpuKernel(call)

    def fuse_logits(self, logits: Tensor) -> Tensor:
        found = match(logits, calls.Logits.plain, "f3 f2 f1")
        return self.kernel(calls.Logits())(*found)[0] if found else logits

    def embed(self, E: Tensor, ids: Tensor) -> Tensor:
        if isinstance(E, LazyShared):
            E.use_column_major()
        return take_rows(E.T, ids)[0]

    def transposed(self, E: Tensor) -> Tensor:
        return E.T

    def squared_norm(self, gradients: list[Tensor]) -> Tensor:
        def entries(gradient: Tensor) -> Tensor:
            if sparse := as_sparse(gradient):
                return sparse.rows
            return gradient.T if is_column_major(gradient) else gradient

        return sum(CpuKernel(calls.SquaredNorm())(entries(gradient))[0] for gradient in gradients)

    def update(
        self, traced: TracedUpdate, new_values: dict[Tensor, Tensor]
    ) -> dict[Tensor, Tensor]:
        if not any(isinstance(array, LazyShared) and array.order == "F" for array in traced.inputs):
            return super().update(traced, new_values)
        if sparse_updates := sparse_update(traced, new_values):
            return sparse_updates
        tables = [array.T if array.ndim else array for array in traced.inputs]
        updated = super().update(traced._replace(inputs=tables), new_values)
        return {target: table.T for target, table in updated.items()}


def is_column_major(matrix: Tensor) -> bool:
    """Return whether the matrix is a transpose or a sum of transposes, like a tied E's gradient."""
    if matrix.owner and matrix.owner.op == T.add:
        return all(map(is_column_major, matrix.owner.inputs))
    return bool(match(matrix, T.transpose, "f2"))
