"""Runs side by side: what differs between them, and whether their perplexities do."""
