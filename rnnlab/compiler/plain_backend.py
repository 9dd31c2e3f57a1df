"""A back end decides how a model's graph is run. This one leaves it all to Theano."""

from typing import Any

from rnnlab.backend import Function, Tensor
from rnnlab.graph.rule_state import Updates
from rnnlab.text.batches import Batch

Platform = dict[str, Any]  # all that can change the last bits of a result, as JSON


class Backend:
    has_kernels = False
    lacks_threads = False  # its kernels have no OpenMP
    samples_faster = False  # than NumPy, given many sentences

    def fuse(self, outputs: list[Tensor]) -> list[Tensor]:
        """The same values, with kernels in place of any parts that they can stand for."""
        return outputs

    def fuse_logits(self, logits: Tensor) -> Tensor:
        """For logits (T, B, N) that are drawn from, and so need no gradient."""
        return logits

    def fuse_updates(self, updates: Updates, gradients: list[Tensor]) -> Updates:
        return updates

    def deferred(self, number: Tensor) -> Tensor:
        """As an output for which a function need not wait. `float` then gives its value."""
        return number

    def replayed(self, step: Function) -> Function:
        """The same function, which a GPU records for each shape of its inputs."""
        return step

    def bucketed(self, batch: Batch) -> Batch:
        """With more padding above, if that leaves fewer shapes to record."""
        return batch

    def platform(self, before: Platform) -> Platform:
        """Its choices that change the last bits. A resumed run keeps those made `before`."""
        return {"kernels": self.has_kernels}

    def describe(self, cell: str) -> str:
        """How the graphs that have been built so far are run."""
        return f"{cell}.step runs under theano.scan, with no kernels."
