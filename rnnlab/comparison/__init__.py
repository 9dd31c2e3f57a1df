"""The parts of compare.py: which settings differ between runs, and whether their results do."""
