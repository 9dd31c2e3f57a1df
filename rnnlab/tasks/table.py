"""The tasks, by the name of their command."""

from rnnlab.tasks.base import Task
from rnnlab.tasks.classifier import Classifier
from rnnlab.tasks.composer import Composer
from rnnlab.tasks.tagger import Tagger
from rnnlab.tasks.translator import Translator

TASKS: dict[str, type[Task]] = {
    "tag": Tagger,
    "classify": Classifier,
    "translate": Translator,
    "compose": Composer,
}
