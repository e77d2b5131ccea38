"""Merge overlapping components into groups of any shape (Baudry and others, 2010).

Each step joins the pair whose union lowers the posterior's entropy most. That fall, as a share of the
entropy of the pair's relative sizes, is the pair's overlap: 0 if a row's cells settle which of the two
it is in, and 1 if they say nothing about that. Two long groups may meet only at their ends, so groups
also overlap if any of their components did.
"""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from latentia.data.batch import Batch, with_arrays
from latentia.data.empty_rows import case_weights
from latentia.data.partitioned import row_sets
from latentia.data.row_arguments import LABELS, Arguments, Call
from latentia.data.types import Array, UserTable
from latentia.engine.abilities import has
from latentia.engine.result import check_count
from latentia.engine.thread_pool import Pool
from latentia.fitting import prediction
from latentia.fitting.fit import Fit
from latentia.fitting.reading import arguments_for, counted_rows, dataset_of, input_of
from latentia.fitting.solving import remeasured
from latentia.models.abilities import HasPosterior
from latentia.models.known_classes import known_rows

# About the overlap of two equal Gaussians four standard deviations apart, with 2% of rows confused.
MIN_OVERLAP = 0.1
_SAMPLE_CELLS = 2**20  # rows times components in the sample of a large table
_MIN_SAMPLE_ROWS = 4096  # the fewest rows in a large table's sample, however many components


def merge(fit: Fit, X: UserTable, arguments: Arguments, n_groups: int | None) -> Fit:
    """The fit with its components merged into `n_groups` groups, or until no groups overlap."""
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
    if labels is not None:
        source = input_of(fit.definition, X, arguments_for(fit, X, arguments, Call.TOTAL))
        classes = source.classes_of(LABELS.name, k)
    unmerged = fit.unmerged
    data = dataset_of(unmerged, counted_rows(replace(unmerged, classes=classes), X, arguments))
    with Pool(fit.definition.n_jobs) as pool:
        sample = data.scan(pool).sample(max(_MIN_SAMPLE_ROWS, _SAMPLE_CELLS // k))
        labelled = known_rows(data.scan(pool)) if data.has_labels else None
    sample = with_arrays(sample, labels=None)
    posterior = prediction.answer_rows(unmerged, sample, prediction.probabilities).T[:k]
    class_components = (
        [[j] for j in range(len(classes or ()))]
        if labelled is None
        else _components_by_class(unmerged, labelled, classes)
    )
    if n_groups is not None and n_groups < len(class_components):
        raise ValueError(
            f"there are {len(class_components)} known classes, too many for {n_groups} groups"
        )
    component_groups = merge_greedily(posterior, case_weights(sample), class_components, n_groups)
    merged = replace(fit, component_groups=component_groups, classes=classes)
    return remeasured(
        merged,
        replace(data, counted=row_sets.mapped(data.counted, partial(with_arrays, labels=None))),
    )


def pairwise_overlaps(posterior: Array, weights: Array) -> Array:
    """The (k, k) overlaps of components with this posterior. The diagonal is 0."""
    entropies = scipy.special.entr(posterior) @ weights
    sizes = posterior @ weights + 1e-300
    overlaps = np.zeros((len(sizes), len(sizes)))
    for a, b in itertools.combinations(range(len(sizes)), 2):
        fall = (
            entropies[a] + entropies[b] - scipy.special.entr(posterior[a] + posterior[b]) @ weights
        )
        overlaps[a, b] = overlaps[b, a] = fall / _entropy_of_sizes(sizes[[a, b]])
    return overlaps


def _entropy_of_sizes(sizes: Array) -> float:
    return float(sizes.sum() * scipy.special.entr(sizes / sizes.sum()).sum()) + 1e-300


def _components_by_class(
    fit: Fit, labelled: Batch, classes: list[str | int | float | bool] | None
) -> list[list[int]]:
    """The components of each known class: those in which it is the commonest known label."""
    labels = np.asarray(labelled.labels)
    posterior = prediction.answer_rows(
        fit, with_arrays(labelled, labels=None), prediction.probabilities
    )[:, : fit.k]
    votes = (labels == np.arange(labels.max() + 1)[:, None]) @ posterior
    component_classes = np.where(votes.max(axis=0) > 0.5, votes.argmax(axis=0), -1)
    components = [np.flatnonzero(component_classes == c).tolist() for c in range(len(votes))]
    if [] in components:
        name = classes[components.index([])] if classes else components.index([])
        raise ValueError(
            f'the class "{name}" leads in no component; fit more components, or fit with labels='
        )
    return components


def merge_greedily(
    posterior: Array, weights: Array, known: list[list[int]], n_groups: int | None
) -> Array:
    """The group of each component, by greedy merging.

    `known` lists the components of each known class. These classes come first, and never merge with
    each other. The other groups follow by size.
    """
    members = dict(
        enumerate(
            [
                *known,
                *([j] for j in range(len(posterior)) if not any(j in js for js in known)),
            ]
        )
    )
    posteriors = {g: posterior[js].sum(axis=0) for g, js in members.items()}

    def entropy(probabilities: Array) -> float:
        return float(scipy.special.entr(probabilities) @ weights)

    entropies = {g: entropy(probabilities) for g, probabilities in posteriors.items()}

    def merge_score(a: int, b: int, *, parts_overlap: bool = False) -> tuple[bool, float]:
        """Whether groups a and b overlap, and the fall in entropy if they are merged."""
        fall = entropies[a] + entropies[b] - entropy(posteriors[a] + posteriors[b])
        sizes = np.array([posteriors[a] @ weights, posteriors[b] @ weights]) + 1e-300
        return parts_overlap or bool(fall >= MIN_OVERLAP * _entropy_of_sizes(sizes)), fall

    scores = {
        pair: merge_score(*pair)
        for pair in itertools.combinations(members, 2)
        if pair[1] >= len(known)
    }
    while scores and len(members) > (n_groups or 1):
        a, b = max(scores, key=scores.__getitem__)
        if n_groups is None and not scores[a, b][0]:
            break
        members[a] = members[a] + members.pop(b)
        posteriors[a] = posteriors[a] + posteriors.pop(b)
        entropies[a] = entropy(posteriors[a])
        scores = {
            pair: merge_score(
                *pair,
                parts_overlap=previous[0]
                or scores[min(sum(pair) - a, b), max(sum(pair) - a, b)][0],
            )
            if a in pair
            else previous
            for pair, previous in scores.items()
            if b not in pair
        }
    component_groups = np.zeros(len(posterior), np.int64)
    for rank, g in enumerate(
        sorted(members, key=lambda g: (min(g, len(known)), -posteriors[g] @ weights))
    ):
        component_groups[members[g]] = rank
    return component_groups
