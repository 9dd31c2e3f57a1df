"""What the user has asked for, as far as is known before Theano starts or any text is read."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rnnlab.checkpoint.format import Checkpoint
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.training.resolving import resolve
from rnnlab.training.settings import Choices, Settings


@dataclass(frozen=True)
class Plan:
    """`resolve` makes the settings from it."""

    given: Choices  # the settings that the user named
    preset: Choices = field(default_factory=dict)  # those that --preset stands for
    defaults: Choices = field(default_factory=dict)  # a task's own, or the data that was found
    checkpoint: Checkpoint | None = None  # of --resume or --init-from
    source: Path = Path()  # its file
    resumes: bool = False
    has_cpu_kernels: bool = False  # which is known once the device has started

    @cached_property
    def draft(self) -> Settings:
        """All but what follows from the text's size: enough to refuse mistakes and to read it."""
        return resolve(self)

    @property
    def given_cell(self) -> str | None:
        """Never a saved setting, which would let a checkpoint name code to run."""
        return self.given.get("cell")

    @property
    def saved_run(self) -> Choices:
        """The `training` of the checkpoint that is resumed."""
        return (self.checkpoint and self.resumes and self.checkpoint.training) or {}

    @property
    def saved_tokenizer(self) -> Tokenizer | None:
        """In fine-tuning, two of its choices may change."""
        if self.checkpoint is None:
            return None
        tokenizer = self.checkpoint.tokenizer(self.source)
        if self.resumes:
            return tokenizer
        keep_links = self.given.get("keep_links", not tokenizer.drop_links)
        documents = self.given.get("documents", tokenizer.documents)
        return tokenizer.with_options(drop_links=not keep_links, documents=documents)
