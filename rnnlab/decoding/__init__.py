"""Using a language model: sampling, beam search and scoring."""
