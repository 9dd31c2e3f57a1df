"""The interface of a back end, which decides how a model's graph runs, and its plain version."""

from typing import Any

from rnnlab.backend import Function, Tensor
from rnnlab.graph.optimizer_state import Updates
from rnnlab.text.batches import Batch

Platform = dict[str, Any]  # the settings that affect rounding, in a form that JSON can store


class Backend:
    """Runs a graph as plain Theano. Subclasses replace parts of it with faster kernels."""

    has_kernels = False
    lacks_threads = False  # True if the kernels run on one thread because OpenMP is missing.
    samples_faster = False  # True if this back end generates many sentences faster than NumPy.

    def fuse(self, outputs: list[Tensor]) -> list[Tensor]:
        """Return an equivalent graph, with kernels in place of the parts that they can compute."""
        return outputs

    def fuse_logits(self, logits: Tensor) -> Tensor:
        """Return the logits (T, B, N) for sampling.

        A subclass may compute them with a kernel that has no gradient.
        """
        return logits

    def fuse_updates(self, updates: Updates, gradients: list[Tensor]) -> Updates:
        """Return equivalent parameter updates, with kernels in place of the update rule's ops."""
        return updates

    def deferred(self, number: Tensor) -> Tensor:
        """Mark a scalar output so that a GPU call need not wait for it. `float` later reads it."""
        return number

    def replayed(self, step: Function) -> Function:
        """Return the step function, wrapped on a GPU to replay as a recorded CUDA graph."""
        return step

    def bucketed(self, batch: Batch) -> Batch:
        """Return the batch, padded on a GPU to a common length so it needs fewer CUDA graphs."""
        return batch

    def platform(self, before: Platform) -> Platform:
        """Return the settings that affect rounding. A resumed run keeps those in `before`."""
        return {"kernels": self.has_kernels}

    def describe(self, cell: str) -> str:
        """Return a sentence for the user that says whether the model runs on kernels."""
        return f"{cell}.step runs under theano.scan, with no kernels."
