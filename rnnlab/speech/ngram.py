"""Load an n-gram language model from an ARPA file, with KenLM (Heafield 2011)."""

import math
import os
import re
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from rnnlab.errors import UserError, require_extra
from rnnlab.text.formats.files import open_bytes

LN_10 = math.log(10)
# This replaces a log-probability of -inf, which could not be subtracted from a graph cost.
MIN_LOG10 = -1000.0
KENLM_ERROR_PREFIX = re.compile(r".* threw \w+( because `.*?')?\.\s*", re.DOTALL)


class NGram:
    def __init__(self, path: str) -> None:
        if sys.version_info >= (3, 13) and not find_spec("kenlm"):
            raise UserError(
                "--arpa needs kenlm, whose release builds only up to Python 3.12. "
                "Install the [ngram] extra in such a Python, or KenLM from its repository."
            )
        require_extra("ngram", "kenlm", "--arpa")
        import kenlm

        if not os.access(path, os.R_OK) or Path(path).is_dir():
            with open_bytes(path):  # Opening raises a UserError for an unreadable file.
                pass
        config = kenlm.Config()
        config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
        try:
            self.model = kenlm.Model(os.fsencode(path), config)
        except (OSError, UnicodeError) as error:
            reason = " ".join(KENLM_ERROR_PREFIX.sub("", str(error.__cause__ or "")).split())[:200]
            raise UserError(f"KenLM cannot read {path} as an ARPA model. {reason}") from None
        self.order: int = self.model.order
        self._new_state = kenlm.State
        self.sentence_start, self.no_context = kenlm.State(), kenlm.State()
        self.model.BeginSentenceWrite(self.sentence_start)
        self.model.NullContextWrite(self.no_context)

    def __contains__(self, word: str) -> bool:
        return word in self.model

    def known(self, forms: Sequence[str], keep_case: bool) -> list[str]:
        """Return those of a word's case variants that the n-gram model knows. With `keep_case`,
        return only the first, the recogniser's own spelling, if that is known."""
        known = [form for form in forms if form in self]
        return known[:1] if keep_case and forms[0] in self else known

    def step(self, state: object, forms: Sequence[str]) -> tuple[float, object]:
        """Return a word's n-gram log-probability in its likeliest case, and the next state."""
        best, best_state = -math.inf, None
        for form in forms or ["<unk>"]:
            following = self._new_state()
            if (log10 := max(self.model.BaseScore(state, form, following), MIN_LOG10)) > best:
                best, best_state = log10, following
        return LN_10 * best, best_state
