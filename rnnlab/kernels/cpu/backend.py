"""The back end for a CPU that has a compiler."""

from rnnlab.backend import Tensor
from rnnlab.kernels import calls
from rnnlab.kernels.cpu.kernel import CpuKernel
from rnnlab.kernels.fusing import FusedBackend


class CpuBackend(FusedBackend):
    def kernel(self, call: calls.Call) -> CpuKernel:
        return CpuKernel(call)

    def squared_norm(self, gradients: list[Tensor]) -> Tensor:
        return sum(CpuKernel(calls.SquaredNorm())(gradient)[0] for gradient in gradients)
