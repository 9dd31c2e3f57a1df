"""Small models and lattices, and each lattice's paths found the slow way."""

from pathlib import Path

import numpy as np

import utils
from rnnlab.speech.lattice import FIRST, LAST, Source
from rnnlab.speech.readers import read_lattices
from rnnlab.text.vocabulary import MARKERS, Vocabulary

WORDS = ["i", "do", "n't", "see", "sea"]
SPOKEN = ["i", "do", "don't", "see", "sea", "zebra"]
SYMBOLS = "".join(f"{word} {n}\n" for n, word in enumerate(["<eps>", *SPOKEN]))

ARPA = """\\data\\
ngram 1=8
ngram 2=6
ngram 3=2

\\1-grams:
-1.3\t<unk>
-99\t<s>\t-0.3
-0.8\t</s>
-0.6\ti\t-0.4
-0.9\tdo\t-0.2
-1.0\tdon't\t-0.25
-0.7\tsee\t-0.1
-1.2\tsea\t-0.15

\\2-grams:
-0.2\t<s> i\t-0.1
-0.5\ti do\t-0.2
-0.4\ti don't\t-0.3
-0.3\tdo see
-0.2\tdon't see
-0.35\tsee </s>

\\3-grams:
-0.15\t<s> i don't
-0.05\ti do see

\\end\\
"""


def opinionated(words, tokenizer, kind=utils.LSTM_Theano, **keywords):
    """An untrained model, with weights large enough that its context matters."""
    vocabulary, rng = Vocabulary([*MARKERS, *words], 50), np.random.default_rng(3)
    network = kind(len(vocabulary), 5, **keywords)
    for parameter in network.parameters.values():
        parameter.set_value(rng.normal(size=parameter.get_value().shape).astype(network.dtype))
    return utils.TextModel(network, vocabulary, tokenizer)


def random_links(seed, nodes=7):
    """(start, end, word or None, acoustic, language), from node 0 to the last."""
    rng = np.random.default_rng(seed)
    pairs = [(n, n + 1) for n in range(nodes - 1)]
    pairs += [(n, min(nodes - 1, n + rng.integers(1, 4))) for n in rng.integers(nodes - 1, size=8)]
    scores = (-rng.random((len(pairs), 2)) * [20, 4]).round(3).tolist()
    words = rng.choice([*SPOKEN, None], len(pairs))
    return [
        (int(start), int(end), word, *score)
        for (start, end), word, score in zip(pairs, words, scores, strict=True)
    ]


def every_path(links, node=0):
    """(text, acoustic, language) of each path."""
    if node == max(link[1] for link in links):
        return [("", 0.0, 0.0)]
    return [
        (f"{word or ''} {text}".strip(), acoustic + a, language + old)
        for start, end, word, acoustic, language in links
        if start == node
        for text, a, old in every_path(links, end)
    ]


def htk_links(links, id="u"):
    rows = [
        f"J={j} S={start} E={end} W={word or '!NULL'} a={acoustic} l={language}"
        for j, (start, end, word, acoustic, language) in enumerate(links)
    ]
    nodes = 1 + max(link[1] for link in links)
    return "\n".join([f"UTTERANCE={id}", f"N={nodes} L={len(links)}", *rows, ""])


def htk_nodes(links, id="u"):
    """Each word on a node of its own, with the long names, in base 10."""
    nodes = 1 + max(link[1] for link in links)
    rows = [f"I={n} time=0.0" for n in range(nodes)]
    rows += [f'I={nodes + j} WORD="{link[2] or "<sil>"}"' for j, link in enumerate(links)]
    for j, (start, end, _, *scores) in enumerate(links):
        acoustic, language = np.divide(scores, np.log(10))
        rows += [
            f"J={2 * j} START={start} END={nodes + j} acoustic={acoustic} language={language}",
            f"J={2 * j + 1} START={nodes + j} END={end}",
        ]
    size = f"NODES={nodes + len(links)} LINKS={2 * len(links)}"
    return "\n".join(["VERSION=1.0", f"U={id} base=10", size, *rows, ""])


def kaldi(links, id="u", compact=True):
    rows = []
    for start, end, word, acoustic, language in links:
        label, costs = SPOKEN.index(word) + 1 if word else 0, f"{-language},{-acoustic}"
        middle = f"{label}\t{costs},4_4_9" if compact else f"12\t{label}\t{costs}"
        rows.append(f"{start}\t{end}\t{middle}")
    return "\n".join([f"{id} ", *rows, str(max(link[1] for link in links)), "", ""])


def n_best(links, id="u"):
    return "".join(f"{id}\t{a}\t{old}\t{text}\n" for text, a, old in every_path(links))


def read(text, name="in.txt", **options):
    """The lattices and refusals of a file with this text."""
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(read_lattices(Source(name, **options)))


def paths_of(lattice, node=FIRST):
    """As `every_path`, sorted, of what a reader gave."""
    if node == LAST:
        return [("", 0.0, 0.0)]
    return sorted(
        (f"{link.word or ''} {text}".removesuffix("</s> ").strip(), *np.round(scores, 5).tolist())
        for link in lattice.leaving[node]
        for text, a, old in paths_of(lattice, link.end)
        for scores in [(link.acoustic + a, link.first_pass + old)]
    )
