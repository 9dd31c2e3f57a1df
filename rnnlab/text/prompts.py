"""Turn a prompt and its text into one token sequence, for training on such pairs.

The sequence is the prompt's tokens, the token PROMPT_END, and the text's tokens. If a data set's
prompts are a few labels, such as "positive" and "negative", each label is a single token.
"""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import quote

from rnnlab.errors import UserError
from rnnlab.text.formats.readers import normalize_label
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.text.tokenizers.base import within_limit
from rnnlab.text.vocabulary import LABEL_PREFIX, LINE_FEED, PROMPT_END

MAX_LABELS = 100
MAX_LABEL_WORDS, MAX_LABEL_CHARACTERS = 4, 60
# Prompts count as class labels only if each has this many examples on average.
MIN_EXAMPLES_PER_LABEL = 2

# For the byte tokenizer a line feed is the end marker, so one inside a pair needs its own token.
INNER_LINE_FEED = "<0x0A>"


class BadPrompt(UserError):
    """A prompt is blank, or is not among the labels that the model was trained on."""


def find_labels(prompt_counts: Mapping[str, int]) -> tuple[str, ...]:
    """Return the sorted prompts if they look like class labels, and otherwise an empty tuple.

    Labels are few, short and repeated, and they do not end as a question or a sum does.
    """
    are_short = all(
        len(prompt) <= MAX_LABEL_CHARACTERS
        and len(prompt.split()) <= MAX_LABEL_WORDS
        and not prompt.endswith(("?", "？", "="))
        for prompt in prompt_counts
    )
    are_repeated = sum(prompt_counts.values()) >= MIN_EXAMPLES_PER_LABEL * len(prompt_counts)
    if not (are_short and are_repeated and len(prompt_counts) <= MAX_LABELS):
        return ()
    labels: dict[str, str] = {}
    for prompt in prompt_counts:
        if (first := labels.setdefault(normalize_label(prompt), prompt)) != prompt:
            raise UserError(
                f"The prompts include both {first!r} and {prompt!r}. "
                "Spell them alike if they are one label, or else rename one."
            )
    return tuple(sorted(prompt_counts))


def extend_labels(labels: Sequence[str], prompt_counts: Mapping[str, int]) -> tuple[str, ...]:
    """Return a model's labels together with any new ones among these prompts, for fine-tuning."""
    known = set(map(normalize_label, labels))
    new = {text: n for text, n in prompt_counts.items() if normalize_label(text) not in known}
    return find_labels(dict.fromkeys(labels, MIN_EXAMPLES_PER_LABEL) | new) or tuple(labels)


def match_label(prompt: str, labels: Sequence[str]) -> str:
    """Return the label that a prompt names, in any letter case. Raise an error if there is none."""
    if prompt in labels:
        return prompt
    for label in labels:
        if normalize_label(label) == normalize_label(prompt.strip()):
            return label
    raise BadPrompt(
        f"{prompt[:80]!r} is not one of the model's labels: {', '.join(map(repr, labels))}."
    )


def label_token(label: str) -> str:
    """Return a label's token, such as <|label=very%20good|>. No token may contain whitespace."""
    return LABEL_PREFIX + re.sub(r"[\s%]", lambda match: quote(match[0]), label) + "|>"


def reserved_tokens(tokenizer: Tokenizer, labels: Sequence[str]) -> tuple[str, ...]:
    """Return the tokens that the vocabulary of a model trained on pairs must always have."""
    line_feed = [INNER_LINE_FEED] if tokenizer.reads_bytes else []
    return (PROMPT_END, *map(label_token, labels), *line_feed)


def encode_prompt(tokenizer: Tokenizer, prompt: str, labels: Sequence[str] = ()) -> list[str]:
    """Return the tokens that a model reads before it writes a text: the prompt's and PROMPT_END."""
    if labels:
        return [label_token(match_label(prompt, labels)), PROMPT_END]
    return [*encode_whole(tokenizer, prompt), PROMPT_END]


def encode_whole(tokenizer: Tokenizer, text: str) -> list[str]:
    """Return the tokens of a prompt or of its text as one sequence, with no start or end marker."""
    tokens = tokenizer.with_options(documents=True).encode(text.strip())
    return [INNER_LINE_FEED if t == LINE_FEED else t for t in tokens if t != PROMPT_END]


def encode_text(tokenizer: Tokenizer, text: str) -> list[str]:
    """Return the tokens that follow a prompt's separator.

    A line feed is added for the byte tokenizer, whose sentences include their own end marker.
    """
    return encode_whole(tokenizer, text) + ([] if tokenizer.adds_ends else [LINE_FEED])


def encode_pair(
    tokenizer: Tokenizer, prompt: str, text: str, labels: Sequence[str] = ()
) -> list[str]:
    """Return a pair's tokens as a corpus stores them: the prompt, PROMPT_END and the text."""
    tokens = encode_prompt(tokenizer, prompt, labels) + encode_text(tokenizer, text)
    return within_limit(tokens, text)


def split_pair(tokens: list[str]) -> tuple[list[str], list[str]]:
    """Split a pair's tokens into the prompt's, which end with PROMPT_END, and the text's."""
    length = tokens.index(PROMPT_END) + 1
    return tokens[:length], tokens[length:]
