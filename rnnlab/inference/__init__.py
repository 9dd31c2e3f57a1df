"""Using a trained language model: generating text, scoring text and inspecting activations."""

from rnnlab.checks import NumberRange

# Compiled kernels take time to start, which pays off only for at least this many samples.
MIN_SAMPLES_FOR_KERNELS = 5_000
MAX_SAMPLE_TOKENS = 100_000
sample_length = NumberRange(int, at_least=0, at_most=MAX_SAMPLE_TOKENS)
DIVIDER = "-" * 20 + "\n"  # printed between samples that have several lines


def samples_were(count: int) -> str:
    """Return the start of a log message, such as "1 sample was" or "3 samples were"."""
    return "1 sample was" if count == 1 else f"{count:,} samples were"
