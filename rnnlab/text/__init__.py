"""From files to ids: tokenizers, the vocabulary and batches, with no Theano."""
