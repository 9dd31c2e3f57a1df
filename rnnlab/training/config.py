"""A run's config: its settings, merged once from every place that can set them.

From the lowest priority to the highest, those places are the defaults, the preset, WildML's
environment variables, a checkpoint that is resumed, and the flags. A default may be replaced later,
for example to fit the size of the text, but a value from any other place always stands.

Nothing here reads a file or needs Theano.
"""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from rnnlab.checkpoint.format import Checkpoint, Json, reporting_damage
from rnnlab.errors import UserError
from rnnlab.graph.config import DROPOUT_OVERRIDES, TRAINING_ONLY, ModelConfig
from rnnlab.text.tokenizers import Tokenizer
from rnnlab.training.flag_validation import as_flag, refuse_changes
from rnnlab.training.presets import FINE_TUNING_DEFAULTS
from rnnlab.training.settings import (
    CELL_FLAGS,
    CHANGEABLE_ON_RESUME,
    Settings,
    SettingValues,
    tokenizer_settings,
    without_folders,
)


@dataclass(frozen=True)
class Config(Settings):
    """The final settings, as in `config.data.batch_size`, with a record of where they came from."""

    defaults: SettingValues  # defaults that replace those in settings.py, such as a task's
    chosen: SettingValues  # the values set by a preset, checkpoint, variable or flag
    explicit: SettingValues  # the settings that flags or environment variables gave
    checkpoint: Checkpoint | None = None  # the contents of the file of --resume or --init-from
    checkpoint_path: Path = field(default_factory=Path)
    resumed: Json = field(default_factory=dict)  # under --resume, the checkpoint's `training` entry

    def with_defaults(self, values: SettingValues) -> "Config":
        """Return a copy with new defaults. Only settings that nobody has chosen change."""
        defaults = self.defaults | values
        return replace(self, **vars(Settings.from_dict(defaults | self.chosen)), defaults=defaults)

    def with_values(self, values: SettingValues) -> "Config":
        """Return a copy in which these settings have these values, whatever they were before."""
        return replace(self, chosen=self.chosen | values).with_defaults({})

    def saved_tokenizer(self) -> Tokenizer:
        """Return the checkpoint's tokenizer, with any fine-tuning --keep-links or --documents."""
        assert self.checkpoint
        tokenizer = self.checkpoint.tokenizer(self.checkpoint_path)
        if self.resumed:
            return tokenizer
        if self.data.prompt_column is not None:  # Keep each (prompt, text) pair whole.
            return tokenizer.with_options(drop_links=False, documents=True)
        keep_links = self.explicit.get("keep_links", not tokenizer.drop_links)
        documents = self.explicit.get("documents", tokenizer.documents)
        return tokenizer.with_options(drop_links=not keep_links, documents=documents)


def new_run_config(
    defaults: SettingValues, preset: SettingValues, explicit: SettingValues
) -> Config:
    """Merge the settings of a new run. `explicit` holds the environment variables and the flags."""
    if "dropout" in explicit:  # --dropout overrides a preset's finer dropout settings too.
        preset = {name: value for name, value in preset.items() if name not in DROPOUT_OVERRIDES}
    chosen = preset | explicit
    settings = Settings.from_dict(defaults | chosen)
    return Config(**vars(settings), defaults=defaults, chosen=chosen, explicit=explicit)


def resumed_config(
    checkpoint: Checkpoint, path: Path, settings: Settings, flags: SettingValues
) -> Config:
    """Merge the saved `settings` of a run with the flags that were given along with --resume.

    A flag that would change the model or the order of the data is refused.
    """
    saved = settings.to_dict()
    fixed = {name: value for name, value in saved.items() if name not in CHANGEABLE_ON_RESUME}
    refuse_changes(without_folders(fixed), without_folders(flags), "resume")
    saved_rule = saved["optimizer"] or "rmsprop"  # An edited model file may have another default.
    rule = flags.get("optimizer") or saved_rule
    if rule.rpartition(":")[2] != saved_rule.rpartition(":")[2]:  # Only the file path may change.
        refuse_changes({"optimizer": saved_rule}, flags, "resume")
    chosen = saved | {name: flags[name] for name in flags.keys() & CHANGEABLE_ON_RESUME}
    return Config(
        **vars(Settings.from_dict(chosen)),
        defaults={},
        chosen=chosen,
        explicit=flags,
        checkpoint=checkpoint,
        checkpoint_path=path,
        resumed=checkpoint.training or {},
    )


def fine_tuning_config(
    checkpoint: Checkpoint, path: Path, preset: SettingValues, explicit: SettingValues
) -> Config:
    """Merge the settings of a run that starts from the weights of --init-from.

    The model keeps its architecture and tokenizer, so a flag or preset that differs is refused.
    """
    config = new_run_config(FINE_TUNING_DEFAULTS, preset | {"embedding_range": None}, explicit)
    config = replace(config, checkpoint=checkpoint, checkpoint_path=path)
    tokenizer = config.saved_tokenizer()
    with reporting_damage(path):
        keywords = explicit.get("cell_options", {}) | checkpoint.model
        vocabulary_size, stream = keywords.pop("word_dim"), (checkpoint.text or {})["stream"]
        model = ModelConfig.of(**keywords)
    if (checkpoint.text or {}).get("has_prompts") and config.data.prompt_column is None:
        raise UserError(f"{path} was trained on pairs, so fine-tuning it needs --prompt-column.")

    fixed = {name: value for name, value in vars(model).items() if name not in TRAINING_ONLY}
    fixed |= tokenizer_settings(tokenizer)
    fixed |= {"cell": explicit.get("cell", checkpoint.cell), "stream": stream}
    if tokenizer.pieces or explicit.get("vocabulary_size", math.inf) < vocabulary_size:
        fixed["vocabulary_size"] = vocabulary_size  # Only a vocabulary of whole words can grow.
    refuse_changes(dict.fromkeys(CELL_FLAGS) | fixed, explicit, "fine-tune")

    # A model that was trained under this same preset may have overridden some of its sizes.
    if config.run.preset != (checkpoint.training or {}).get("settings", {}).get("preset"):
        actual = fixed | model.cell_options
        for name, value in preset.items():
            if name not in explicit and actual.get(name, value) != value:
                raise UserError(
                    f"--preset {config.run.preset} is for a model with {as_flag(name, value)}, "
                    f"and {path} has {actual[name]}. "
                    "Leave it out, and give the flags that you want."
                )
    return config.with_values(fixed)
