"""Saves and loads models and training runs, and upgrades checkpoints of older format versions."""
