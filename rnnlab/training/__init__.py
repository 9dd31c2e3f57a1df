"""Settings, the one training loop, and the one checkpoint format."""
