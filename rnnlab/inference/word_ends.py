"""The probability that a word ends, for models whose tokens are smaller than words.

In such a model the space after a word is, or starts, the next token. So the tokens of "lad" cost
no more than those of "ladder" until that next token is read. The probability of a word is that of
its tokens, times the probability that a space or the end marker follows.
"""

import numpy as np

from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.vocabulary import Vocabulary


def starts_with_space(token: str, tokenizer: Tokenizer) -> bool:
    """Return whether the token's first character is a space, a tab, a line break or the like."""
    return tokenizer.spelling(token).decode(errors="replace")[:1].isspace()


def word_ending_tokens(vocabulary: Vocabulary, tokenizer: Tokenizer) -> np.ndarray:
    """Return a vocabulary mask of the tokens that show that the word before them is complete."""
    mask = np.array([starts_with_space(token, tokenizer) for token in vocabulary.words])
    mask[vocabulary.end] = True
    return mask


def word_end_logprobs(logits: np.ndarray, ends_word: np.ndarray) -> np.ndarray:
    """Return, for each row of logits, the log-probability of a token from the mask `ends_word`."""
    from scipy.special import logsumexp

    logits = logits.astype(np.float64)
    return logsumexp(logits[:, ends_word], axis=1) - logsumexp(logits, axis=1)
