"""`--describe-by`, which quotes a column's text for each group's most typical rows."""

import numpy as np

from latentia.data.messages import excerpt
from latentia.data.row_arguments import TARGET, Arguments, Call
from latentia.data.types import Arrow
from latentia.fitting import prediction
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit
from latentia.fitting.reading import accepted, new_rows
from latentia.inference.exemplars import most_typical, typicality

_ROWS_SHOWN = 3  # for each group
_ROWS_KEPT = 10 * _ROWS_SHOWN  # more than are shown, since rows with the same text count once
_MAX_LETTERS = 160  # of each quoted text


class ExemplarCollector:
    """Collects each group's most typical rows from a table, chunk by chunk."""

    def __init__(self, fit: Fit, name: str) -> None:
        self._fit = fit
        self._name = name
        self._scores = np.zeros((0, 3))
        self._texts = list[str]()

    def add(self, table: Arrow, arguments: Arguments, texts: Arrow) -> None:
        """Keep the most typical rows of one chunk. `texts` is the column to quote."""
        fit = self._fit
        is_usable = texts.is_valid().to_numpy(zero_copy_only=False)
        if fit.definition.takes(TARGET):
            has_target = table[arguments[TARGET.name]].is_valid()
            table = table.filter(has_target)
            texts = texts.filter(has_target)
            is_usable = is_usable[has_target.to_numpy()]
        if not is_usable.any():
            return
        rows = new_rows(fit, table, accepted(fit, arguments, Call.POSTERIOR))
        scores = prediction.answer_rows(fit, rows, typicality)
        scores[~is_usable, 0] = -1
        ranked = most_typical(scores, fit.k, _ROWS_KEPT)
        best = ranked[ranked >= 0]
        self._scores = np.vstack([self._scores, scores[best]])
        self._texts += [excerpt(text, _MAX_LETTERS) for text in texts.take(best).to_pylist()]

    def by_group(self) -> list[list[str]]:
        """The texts of each group's most typical rows, with no text shown twice."""
        ranked = most_typical(self._scores, self._fit.k, _ROWS_KEPT)
        return [
            [*dict.fromkeys(self._texts[row] for row in rows if row >= 0)][:_ROWS_SHOWN]
            for rows in ranked
        ]

    def section(self) -> Section:
        pairs = zip(self._fit.names, self.by_group(), strict=True)
        rows = [
            [name if i == 0 else "", text] for name, texts in pairs for i, text in enumerate(texts)
        ]
        return Section("Typical rows", [self._fit.definition.noun, self._name], rows, left=(0, 1))
