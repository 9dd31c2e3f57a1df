"""Using a language model: sampling, scoring and looking inside."""

BULK = 5_000  # from this many sentences on, sampling on the kernels is worth their start
LONGEST_SAMPLE = 100_000  # tokens
DIVIDER = "-" * 20 + "\n"  # between samples that run over several lines


def so_many(count: int) -> str:
    return "1 sample was" if count == 1 else f"{count:,} samples were"
