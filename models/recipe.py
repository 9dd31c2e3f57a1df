"""Train the shipped model, reddit-lstm.dat. Run this again to resume after an interruption.

    pip install alt-profanity-check better-profanity glin-profanity
    python models/recipe.py WORK_FOLDER stand-in-15000.csv more-comments.csv.xz

Any further flags go to train.py. The model is left in the folder.
"""

import argparse
import csv
import json
import re
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np

import train
import utils
from rnnlab.checkpoint.language_model import read_checkpoint
from rnnlab.graph.interfaces import clone_model
from rnnlab.inference.text_model import TextModel
from rnnlab.text.corpus import read_corpus
from rnnlab.text.formats.readers import read_records
from rnnlab.text.vocabulary import Vocabulary
from rnnlab.training.settings import DataSettings

WORDS = 20_000  # the vocabulary's size, not counting the markers
# Drop a comment if the classifier gives it this probability of being offensive.
MAX_COMMENT_OFFENSIVENESS = 0.3
# The limit is higher for single words, which the classifier rates more harshly.
MAX_WORD_OFFENSIVENESS = 0.8
MISSED = re.compile(  # offensive words that both the classifier and the word lists miss
    ".*(fuck|shit).*|sexual.+|basterds|bum|butthurt|cox|genital|nsfw|prostitution|redneck|stripper"
)
# This is removed after training, because another list of offensive words has it.
REMOVED_WORD = "sucker"
FLAGS = """
    --preset fast --tokenizer nltk --keep-case --documents --softmax adaptive
    --hidden-dim 320 --dropout 0.05 --forget-bias 1 --batch-size 96
    --epochs 5 --warmup 100 --learning-rate 0.006
"""


def offensiveness(texts: list[str]) -> np.ndarray:
    from profanity_check import predict_prob

    return predict_prob(texts)


def listed_words() -> set[str]:
    """Return the obscenities and slurs in two public word lists."""
    first = files("better_profanity").joinpath("profanity_wordlist.txt").read_text("utf-8")
    second = files("glin_profanity").joinpath("data/dictionaries/english.json").read_text("utf-8")
    return {word.strip().lower() for word in first.splitlines() + json.loads(second)["words"]}


def is_listed(token: str, listed: set[str]) -> bool:
    """Return whether a token contains a listed word, in any case or inflection, as `half-assed`
    does."""
    parts = {token.lower(), *re.findall("[a-z]+", token.lower())}
    stems = {part.removesuffix(end) for part in parts for end in ("s", "es", "ed", "ing")}
    parts |= {stem for stem in stems if len(stem) > 2}
    return any(part in listed or MISSED.fullmatch(part) for part in parts)


def write_comments(paths: list[Path], out: Path) -> None:
    """Write the distinct comments to a CSV file, omitting offensive ones and those by bots."""
    comments = list(dict.fromkeys(record.document() for _, record in read_records(paths)))
    probabilities = offensiveness(comments)
    kept = [
        comment
        for comment, probability in zip(comments, probabilities, strict=True)
        if probability < MAX_COMMENT_OFFENSIVENESS and "I am a bot" not in comment
    ]
    print(f"Keeping {len(kept):,} of {len(comments):,} distinct comments.")
    with out.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["body"], *zip(kept, strict=True)])


def write_words(comments: Path, out: Path) -> None:
    """Write the vocabulary: the most frequent words, except for offensive ones. Training then
    treats offensive words as the unknown token."""
    tokenizer = DataSettings(keep_case=True, documents=True).make_tokenizer("nltk")
    counts, listed = read_corpus([comments], tokenizer).counts, listed_words()
    commonest = sorted(counts, key=lambda word: (-counts[word], word))[: 2 * WORDS]
    harmless = [
        word
        for word, probability in zip(commonest, offensiveness(commonest), strict=True)
        if probability < MAX_WORD_OFFENSIVENESS and not is_listed(word, listed)
    ]
    out.write_text("\n".join(harmless[:WORDS]), "utf-8")


def without_rare_word(model: TextModel, word: str) -> TextModel:
    """Return a copy of the model with one word removed from its vocabulary and weights.

    The word must be in the adaptive softmax's last tail, whose ids start at 2.
    """
    (word_id,), weights = model.vocabulary.encode([word]), model.network.parameters.weights()
    tail = f"tail{len(model.network.config.cutoffs or ())}_c"
    weights["E"] = np.delete(weights["E"], word_id, axis=1)
    weights[tail] = np.delete(weights[tail], word_id - 2)
    network = clone_model(model.network, word_dim=len(model.vocabulary) - 1)
    network.parameters.assign(weights)
    words = (other for other in model.vocabulary.words if other != word)
    unknown = (model.vocabulary.unknown_words or 0) + 1
    return replace(model, network=network, vocabulary=Vocabulary(words, unknown))


def save_in_float16(run: Path, out: Path) -> None:
    """Save the final model in float16, without the optimizer's state. It loads as float32."""
    model = without_rare_word(utils.load(run), REMOVED_WORD)
    utils.save(replace(model, usual_sentences=1), out)
    checkpoint = read_checkpoint(out)
    halved = {name: array.astype(np.float16) for name, array in checkpoint.arrays.items()}
    replace(checkpoint, arrays=halved).save(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("comments", type=Path, nargs="+")
    args, flags = parser.parse_known_args()
    comments, words, run = (args.folder / name for name in ("kept.csv", "words.txt", "run.dat"))
    if not words.exists():
        args.folder.mkdir(parents=True, exist_ok=True)
        write_comments(args.comments, comments)
        write_words(comments, words)
    start = [*FLAGS.split(), "--data", comments, "--vocabulary", words, "--output", run]
    train.main([*map(str, ["--resume", run] if run.exists() else start), *flags])
    save_in_float16(run, args.folder / "reddit-lstm.dat")


if __name__ == "__main__":
    main()
