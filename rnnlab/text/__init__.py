"""Turn text files into token ids: readers, tokenizers, the vocabulary and batches.

Nothing in this package uses Theano.
"""
