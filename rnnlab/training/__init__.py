"""The loop, and what it calls at a step, a report and an epoch."""
