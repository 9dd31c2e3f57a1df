"""Byte-pair encoding (Sennrich et al. 2016) with sentencepiece. No token spans two words.

A character that has no token of its own is encoded as its UTF-8 bytes, so no text is unknown.
"""

import base64
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from rnnlab.errors import UserError, require_extra
from rnnlab.text.vocabulary import LINE_FEED, MARKERS

SPACE = "▁"  # This visible sign stands for a space in a token.
# Long words are split, because sentencepiece skips overlong training input.
WORD = re.compile(r" ?\S{1,1000}|\s")
BYTE = re.compile(r"<0x([0-9A-F]{2})>")
SMALLEST_VOCABULARY = len(MARKERS) + 256 + 10
BYTES = [
    chr(n) if 32 < n < 127 else {10: LINE_FEED, 32: SPACE}.get(n, f"<0x{n:02X}>")
    for n in range(256)
]


def as_bytes(text: str) -> bytes:
    """Encode text as UTF-8, restoring any invalid bytes that were kept as surrogate escapes."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # The text has a lone surrogate, which JSON can contain.
        return text.encode(errors="surrogatepass")


def split_words(text: str) -> Iterator[str]:
    """Yield each word with its leading space, and every other whitespace character separately. A
    space is added before the first word."""
    return (word[0] for word in WORD.finditer(" " + text if text else ""))


def fit(counts: Mapping[str, int], vocabulary_size: int, whole_tokens: Sequence[str] = ()) -> str:
    """Train a BPE model on these word counts, and return it in base64.

    Its tokens and our markers together number at most `vocabulary_size`. Each of `whole_tokens`, as
    far as there is room, becomes a single token wherever it occurs.
    """
    if vocabulary_size < SMALLEST_VOCABULARY:
        raise UserError(
            "--tokenizer bpe has a piece for each of the 256 bytes. "
            f"Use a --vocabulary-size of {SMALLEST_VOCABULARY} or more."
        )
    pieces = vocabulary_size - len(MARKERS)
    whole_tokens = whole_tokens[: (pieces - 256) // 2]  # Leave room for ordinary subwords.
    model = io.BytesIO()
    _sentencepiece().SentencePieceTrainer.train(
        sentence_iterator=_training_rows(
            counts, max_characters=pieces - 256 - 1 - len(whole_tokens)
        ),
        user_defined_symbols=list(whole_tokens),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=pieces + 1,  # One more for sentencepiece's <unk>, which we do not use.
        hard_vocab_limit=False,
        byte_fallback=True,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    return base64.b64encode(model.getvalue()).decode()


def _training_rows(counts: Mapping[str, int], max_characters: int) -> Iterator[str]:
    """Yield a "word, tab, count" line for each word, for sentencepiece to train on. Characters
    that are too rare to fit in the vocabulary are removed."""
    characters: Counter[str] = Counter()
    for word, count in counts.items():
        for character in word:
            characters[character] += count
    usable = [c for c, _ in characters.most_common() if c.isprintable() and c not in (SPACE, " ")]
    alphabet = {" ", *usable[:max_characters]}
    yield " \t1"  # A dummy row, so that BPE training succeeds even if no word is left.
    for word, count in counts.items():
        for part in "".join(c if c in alphabet else "\n" for c in word).split("\n"):
            if part:
                yield f"{part}\t{count}"


def all_pieces(model: str) -> list[str]:
    processor = _load(model)
    ids = range(processor.get_piece_size())
    return [processor.id_to_piece(n) for n in ids if not processor.is_unknown(n)]


def split_pieces(model: str, word: str) -> list[str]:
    processor = _load(model)
    first, *others = word.encode(errors="replace").decode().split(SPACE)
    pieces = processor.encode(first, out_type=str)
    # A literal ▁ in the text is encoded as bytes, or sentencepiece would treat it as a space.
    for part in others:
        pieces += [f"<0x{byte:02X}>" for byte in SPACE.encode()]
        pieces += processor.encode(part, out_type=str)
    return pieces


def spelling(piece: str) -> bytes:
    """Return the UTF-8 bytes that a BPE or byte token stands for."""
    byte = BYTE.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else piece.replace(SPACE, " ").encode()


def join_pieces(pieces: Iterable[str]) -> str:
    return b"".join(map(spelling, pieces)).decode(errors="replace").removeprefix(" ")


@lru_cache(8)
def _load(model: str) -> Any:
    library = _sentencepiece()
    try:
        return library.SentencePieceProcessor(model_proto=base64.b64decode(model))
    except (RuntimeError, ValueError, TypeError):
        raise UserError("The checkpoint's bpe model is damaged. Copy the file again.") from None


def _sentencepiece() -> Any:
    require_extra("bpe", "sentencepiece", "The bpe tokenizer")
    import sentencepiece

    return sentencepiece
