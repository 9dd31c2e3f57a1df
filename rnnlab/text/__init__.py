"""Readers, tokenizers, the vocabulary and batches. Nothing here imports Theano."""
