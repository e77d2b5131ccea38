"""The summary of a user's own model, of which only the parameters' shapes are known."""

import itertools
import reprlib
from typing import Any

import numpy as np

from latentia.data.formatting import count
from latentia.engine import trees
from latentia.engine.result import Result
from latentia.fitting.description import Section
from latentia.inference import custom_model
from latentia.models.joint.declaration import JointModel
from latentia.report.estimates import estimates
from latentia.report.overview import status_in_words

_MAX_LINES = 30  # parameters that are listed
_MAX_VALUES = 8  # a parameter with more values is shown by its range


def sections(result: Result[Any], errors: Any = None) -> list[Section]:
    score = f"Objective {result.objective:.3f}"
    if result.objective != result.log_likelihood:
        score += f" with the prior, and log-likelihood {result.log_likelihood:.3f}"
    is_joint = isinstance(result.model, JointModel)
    cause = "a class has collapsed" if is_joint else "the model's is_degenerate rejects this fit"
    status = status_in_words(result, cause)
    passes = f"The winning start took {result.n_passes:,} pass(es) over the table."
    leaves = (
        iter(result.params.items()) if is_joint else trees.named_leaves(result.params, "params")
    )
    lines = [
        (name, *_shape_and_values(leaf)) for name, leaf in itertools.islice(leaves, _MAX_LINES)
    ]
    n_more = sum(1 for _ in leaves)
    rest = [f"And {count(n_more, 'other')}."] if n_more else []
    return [
        Section(f"Your own model: {result.status}", notes=[f"{score}.", status, passes]),
        Section("Parameters", ("Name", "Shape", "Values"), lines, rest, left=(0, 1, 2)),
        *([estimates(custom_model.estimates(result, errors), errors)] if errors else []),
    ]


def _shape_and_values(leaf: Any) -> tuple[str, str]:
    """The shape and the values of one parameter, as text."""
    if not trees.is_numeric(leaf):
        return "", reprlib.repr(leaf)
    shape = " x ".join(map(str, np.shape(leaf)))
    values = np.ravel(leaf).astype(float)
    if len(values) > _MAX_VALUES:
        return shape, f"from {values.min():.4g} to {values.max():.4g}"
    return shape, ", ".join(f"{value:.4g}" for value in values)
