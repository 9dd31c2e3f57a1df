"""Models on disk: checkpoints, the files of a run, and the cells that they name."""
