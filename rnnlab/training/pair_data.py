"""Training on pairs of a prompt and a text, where the loss counts only the text.

An example is one sequence: the start marker, the prompt, PROMPT_END, the text and the end marker.
The network reads all of it, and `Functions.loss_mask` leaves out the targets up to PROMPT_END.
"""

import logging

import numpy as np

from rnnlab.errors import UserError
from rnnlab.inference.answers import exact_matches, is_short_answer
from rnnlab.inference.curves import Metrics
from rnnlab.inference.scoring import score_independently
from rnnlab.inference.text_model import TextModel
from rnnlab.text.corpus import Corpus
from rnnlab.text.prompts import split_pair
from rnnlab.text.sentences import Sentences
from rnnlab.text.vocabulary import PROMPT_END
from rnnlab.training.reading import Text
from rnnlab.training.settings import DataSettings
from rnnlab.training.text_data import StreamDataset, TextDataset

log = logging.getLogger(__name__)


class PairDataset(TextDataset):
    """Pairs of a prompt and a text, for --prompt-column. Only the texts' tokens are targets."""

    unit = "pairs"

    def __init__(
        self, model: TextModel, settings: DataSettings, text: Text, train: Sentences
    ) -> None:
        model.has_prompts, model.labels = True, text.train.labels
        (self.separator,) = model.vocabulary.encode([PROMPT_END])
        model.network.functions.prompt_end = self.separator
        super().__init__(model, settings, text, train)
        self.require_loss_mask()
        self.example_prompts = text.held_out or text.train
        self.short_answers = {
            part: pairs
            for part, corpus in (("valid", text.held_out), ("test", text.test))
            if corpus and (pairs := self.pairs_if_short(corpus))
        }
        if model.labels:
            log.info("The prompts are labels: %s.", ", ".join(map(repr, model.labels)))

    def require_loss_mask(self) -> None:
        """Raise a UserError if a custom model's training loss would include the prompts' tokens."""
        from rnnlab.backend import theano
        from rnnlab.graph.dropout import NO_DROPOUT

        network = self.network
        _, minimized = network.training_graph(NO_DROPOUT, **network.functions.symbols())
        if all(each.name != "loss_mask" for each in theano.gof.graph.ancestors([minimized])):
            raise UserError(
                f"--prompt-column needs a loss that leaves out the prompt. {type(network).__name__}"
                "'s cost must use the mask of self.functions.loss_mask, as LSTM_Theano's does."
            )

    def pairs_if_short(self, corpus: Corpus) -> list[tuple[list[str], list[str]]]:
        """Return each pair's prompt and text as tokens, or [] unless all texts are short."""
        pairs = list(map(split_pair, corpus.as_tokens()))
        decode = self.tokenizer.decode
        return pairs if all(is_short_answer(decode(text).strip()) for _, text in pairs) else []

    def cross_entropy(self, sentences: Sentences) -> float:
        """Return the mean cross-entropy in nats of what follows each prompt, end included."""
        scores = score_independently(self.network, list(sentences))
        starts = (np.argmax(ids == self.separator) for ids in sentences)
        texts = [logprobs[start:] for logprobs, start in zip(scores, starts, strict=True)]
        return -float(np.concatenate(texts).mean(dtype=np.float64))

    def held_out_metrics(self, part: str = "valid") -> Metrics:
        """Return the usual metrics, and for short answers also the accuracy of greedy decoding."""
        metrics = super().held_out_metrics(part)
        if pairs := self.short_answers.get(part):
            metrics[f"{part}_accuracy"] = float(np.mean(exact_matches(self.model, pairs)))
        return metrics

    def sample(self, count: int, seed: int) -> list[str]:
        """Return lines of "prompt -> sampled text", for each label or for held-out prompts."""
        model, corpus, rng = self.model, self.example_prompts, np.random.default_rng(seed)
        lines = []
        for n, row in enumerate(rng.choice(corpus.rows, count)):
            if model.labels:
                prompt = model.labels[n % len(model.labels)]
            else:
                tokens, _ = split_pair([corpus.types[each] for each in corpus.tokens[row]])
                prompt = self.tokenizer.decode(tokens[:-1]).strip()
            options = self.sample_options | {"raw": False, "seed": int(rng.integers(2**31))}
            texts = model.generate(1, prompt, **options) if prompt else []
            lines += [f"{prompt} -> {text}" for text in texts]
        return lines


def make_dataset(
    model: TextModel, settings: DataSettings, text: Text, train: Sentences
) -> TextDataset:
    """Return the dataset that the settings ask for: sentences, continuous text, or pairs."""
    without_prompts = StreamDataset if settings.stream else TextDataset
    kind = PairDataset if text.train.has_prompts else without_prompts
    return kind(model, settings, text, train)
