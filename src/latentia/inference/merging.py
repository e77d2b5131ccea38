"""Components that overlap, joined into groups of any shape (Baudry and others, 2010).

Each step joins the pair whose union lowers the posterior's entropy most. That fall, as a share of the
entropy of a row's side before its cells are seen, is the pair's overlap: 0 if the cells settle the side,
and 1 if they say nothing of it. Two long groups may meet only at their ends, so groups also overlap
if any of their parts did.
"""

import itertools
from dataclasses import replace

import numpy as np
import scipy

from latentia.data.batch import Batch, with_arrays
from latentia.data.row_arguments import row_classes
from latentia.data.types import Array, UserTable, is_partitioned
from latentia.engine.abilities import has
from latentia.engine.result import check_count
from latentia.engine.thread_pool import Pool
from latentia.fitting import prediction
from latentia.fitting.abilities import HasPosterior
from latentia.fitting.fit import Fit
from latentia.fitting.options import Arguments
from latentia.fitting.reading import counted_rows, dataset_of, pieces_of, table_of
from latentia.models.known_classes import known_rows

_OVERLAP = (
    0.1  # about that of two equal Gaussians four deviations apart, with 2% of the rows confused
)
_CELLS = 2**20  # of the posterior of a large table's sample


def merge(fit: Fit, X: UserTable, arguments: Arguments, n_groups: int | None) -> Fit:
    k = fit.definition.k
    labels = arguments.get("labels")
    if not has(fit.model, HasPosterior):
        raise ValueError(
            f"{fit.definition.name} has no probabilities of groups, which merging needs"
        )
    if n_groups is not None:
        check_count("n_groups", n_groups)
        if n_groups > k:
            raise ValueError(f"the fit has {k} components, too few for {n_groups} groups")
    classes = fit.classes if fit.component_groups is None else None
    if labels is not None and is_partitioned(X):
        classes = pieces_of(fit.definition, X, arguments).classes("labels", k)[1]
    elif labels is not None:
        classes = row_classes(table_of(fit.definition, X), labels, "labels", k)[1]
    plain = fit.unmerged
    data = dataset_of(plain, counted_rows(replace(plain, classes=classes), X, arguments))
    with Pool(fit.definition.n_jobs) as pool:
        sample = data.scan(pool).sample(max(4096, _CELLS // k), np.random.default_rng(0))
        known = known_rows(data.scan(pool)) if data.has_labels else None
    sample = with_arrays(sample, labels=None)
    q = prediction.answer_rows(plain, sample, prediction.probabilities).T[:k]
    firsts = (
        [[j] for j in range(len(classes or ()))]
        if known is None
        else _of_classes(plain, known, classes)
    )
    if n_groups is not None and n_groups < len(firsts):
        raise ValueError(f"there are {len(firsts)} known classes, too many for {n_groups} groups")
    unions = _joined(q, sample.weights, firsts, n_groups)
    merged = replace(fit, component_groups=unions, classes=classes)
    certainty = prediction.assignment_totals(
        prediction.answer_rows(merged, sample, prediction.probabilities).T, sample.weights
    )
    return replace(merged, training=fit.training and fit.training._replace(assignments=certainty))


def _of_classes(
    fit: Fit, known: Batch, classes: list[str | int | float | bool] | None
) -> list[list[int]]:
    """The components of each known class: those in which its rows are the commonest known ones."""
    labels = np.asarray(known.labels)
    q = prediction.answer_rows(fit, with_arrays(known, labels=None), prediction.probabilities)[
        :, : fit.k
    ]
    votes = (labels == np.arange(labels.max() + 1)[:, None]) @ q
    owners = np.where(votes.max(axis=0) > 0.5, votes.argmax(axis=0), -1)
    found = [np.flatnonzero(owners == c).tolist() for c in range(len(votes))]
    if [] in found:
        name = classes[found.index([])] if classes else found.index([])
        raise ValueError(
            f'the class "{name}" leads in no component; fit more components, or fit with labels='
        )
    return found


def _joined(q: Array, weights: Array, known: list[list[int]], n_groups: int | None) -> Array:
    """Each component's group. Known classes come first and never join; the rest follow by size."""
    parts = dict(
        enumerate([*known, *([j] for j in range(len(q)) if not any(j in own for own in known))])
    )
    chances = {g: q[own].sum(axis=0) for g, own in parts.items()}

    def entropy(chances: Array) -> float:
        return float(scipy.special.entr(chances) @ weights)

    entropies = {g: entropy(own) for g, own in chances.items()}

    def merit(a: int, b: int, *, touch: bool = False) -> tuple[bool, float]:
        fall = entropies[a] + entropies[b] - entropy(chances[a] + chances[b])
        sizes = np.array([chances[a] @ weights, chances[b] @ weights]) + 1e-300
        return touch or bool(
            fall >= _OVERLAP * sizes.sum() * scipy.special.entr(sizes / sizes.sum()).sum()
        ), fall

    merits = {
        pair: merit(*pair) for pair in itertools.combinations(parts, 2) if pair[1] >= len(known)
    }
    while merits and len(parts) > (n_groups or 1):
        a, b = max(merits, key=merits.__getitem__)
        if n_groups is None and not merits[a, b][0]:
            break
        parts[a], chances[a] = parts[a] + parts.pop(b), chances[a] + chances.pop(b)
        entropies[a] = entropy(chances[a])
        merits = {
            pair: merit(
                *pair, touch=own[0] or merits[min(sum(pair) - a, b), max(sum(pair) - a, b)][0]
            )
            if a in pair
            else own
            for pair, own in merits.items()
            if b not in pair
        }
    unions = np.zeros(len(q), np.int64)
    for rank, g in enumerate(
        sorted(parts, key=lambda g: (min(g, len(known)), -chances[g] @ weights))
    ):
        unions[parts[g]] = rank
    return unions
