"""Rescore a speech recogniser's lattices and n-best lists with a language model."""
