"""Computing the metrics of a report, and the test metrics at the end of a run."""

import math
from datetime import datetime

from rnnlab.training.checkpointer import Checkpointer
from rnnlab.training.dataset import Dataset, Evaluation
from rnnlab.training.divergence import NOT_FINITE, Diverged
from rnnlab.training.runtime import Runtime
from rnnlab.training.schedule import learning_rate_at
from rnnlab.training.settings import Settings
from rnnlab.training.state import TrainingState
from rnnlab.training.text_data import TextDataset


def evaluate(data: Dataset, state: TrainingState, config: Settings) -> Evaluation:
    """Measure the network, and return its metrics together with the run's counters and speed.

    Raises `Diverged` if a metric is NaN or infinite.
    """
    tokens = state.tokens - state.at_last_report("tokens")
    metrics = {
        "time": datetime.now().isoformat(),
        "epoch": state.epoch + (state.batch > 0),
        "steps": state.steps,
        "sentences": state.sentences,
        "tokens": state.tokens,
        "seconds": state.seconds,
        "rate": learning_rate_at(state, config),
        "tokens_per_second": tokens / (state.seconds - state.at_last_report("seconds")),
        # The mean training loss. A language model overwrites it with the loss on a fixed sample.
        "loss": state.loss_since_report / tokens,
    }
    steps, norms, clipped = state.clipping_since_report
    if steps:
        metrics |= {"gradient_norm": norms / steps, "clipped": clipped / steps}
    result = data.evaluate()
    metrics |= result.metrics
    numbers = (x for x in (*metrics.values(), result.train_loss) if isinstance(x, float))
    if not all(map(math.isfinite, numbers)):
        raise Diverged(NOT_FINITE)
    return result._replace(metrics=metrics)


def report_test_metrics(data: TextDataset, checkpoints: Checkpointer, runtime: Runtime) -> None:
    """Load the best weights and print their loss on --test. The last report gains those metrics."""
    if runtime.world.rank > 0:
        return
    runtime.signals.deferred = False  # Everything has been saved, so Ctrl-C can act at once.
    checkpoints.restore_best_weights()
    last_report = checkpoints.state.history[-1]
    last_report |= data.held_out_metrics("test")
    checkpoints.write_log()
    print(data.format_held_out(last_report, "test"), flush=True)
    if runtime.on_report:
        runtime.on_report(dict(last_report))
