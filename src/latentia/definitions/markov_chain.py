"""`Chain`: the mixing of the definitions whose states follow a Markov chain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from latentia.data.batch import Batch
from latentia.data.checks import checked_array, checked_shares
from latentia.data.formatting import number, percent
from latentia.data.messages import quoted
from latentia.data.types import Array, Params
from latentia.definitions.mixing import Mixing
from latentia.definitions.odds_ratios import levels_note, odds_ratio
from latentia.engine.result import Result
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Attribute, Axis, Range
from latentia.families.design import Design
from latentia.families.prior import ROWS_NEEDED, Prior
from latentia.fitting import flags
from latentia.fitting.attribute_trees import Tree
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Problem
from latentia.fitting.description import Section
from latentia.fitting.fit import Fit
from latentia.fitting.layout import Layout
from latentia.models.covariate_transitions import CovariateTransitions, Logits
from latentia.models.markov import MarkovModel, check_reachable
from latentia.models.transitions import Transitions, long_run_shares

INITIAL_CHOICES = {name: name for name in ("free", "stationary")}
INITIAL = flags.INITIAL._replace(choices=INITIAL_CHOICES)
_STATE = (Axis.COMPONENT,)
_STARTPROB = Attribute("chance at the start", Range.PROBABILITY, _STATE, can_fix=True)
_TRANSMAT = Attribute("chance of going", Range.PROBABILITY, 2 * _STATE, can_fix=True, joiner="to")
_LOG_ODDS = Attribute(
    "log odds at zero of going", Range.FREE, 2 * _STATE, can_fix=True, joiner="to", is_effect=True
)
_LOGIT_NAMES = "transition_coef_", "transition_intercept_"
# A warm start raises fitted zeros to this probability: it costs nothing, and EM can move off it.
_WARM_START_FLOOR = 1e-7
_ROWS_PER_TRANSITION = 20  # with fewer, many possible transitions are never seen
_ABSORBING = 1e-12  # a state with no more than this probability of leaving is shown as never left


@dataclass(frozen=True)
class Chain(Mixing):
    """The mixing of states that follow a Markov chain.

    The chain's probabilities are one (k + 1, k) array: the transition matrix, and then the
    probabilities of the first state.

    Attributes:
        initial: How the first state's probabilities are found: "free" or "stationary".
        covariate_axis: The axis that names the terms of the transitions' covariates, or None.
    """

    initial: str
    covariate_axis: Axis | None

    @property
    def attributes(self) -> dict[str, Attribute]:
        """The fitted attributes of the chain.

        The optional ones follow from the others, and are evaluated at the covariates' means.
        """
        startprob, transmat = _STARTPROB, _TRANSMAT
        if self.initial == "stationary":
            startprob = startprob._replace(can_fix=False, is_optional=True)
        if self.covariate_axis is None:
            return {"startprob_": startprob, "transmat_": transmat}
        slopes = _LOG_ODDS._replace(
            noun="log odds ratio of going", axes=(*_LOG_ODDS.axes, self.covariate_axis)
        )
        transmat = transmat._replace(can_fix=False, is_optional=True)
        return {
            "startprob_": startprob,
            "transmat_": transmat,
            **dict(zip(_LOGIT_NAMES, (slopes, _LOG_ODDS), strict=True)),
        }

    def design(self, layout: Layout) -> Design | None:
        return layout.designs.get(self.covariate_axis) if self.covariate_axis else None

    def _allowed(self, layout: Layout) -> Array:
        """A (k + 1, k) mask of the transitions and first states that the user did not set to 0."""
        if not layout.zeros:
            return np.ones((self.size + 1, self.size), bool)
        zeros = np.vstack([layout.zeros["transmat_"], layout.zeros["startprob_"]])
        return np.asarray(checked_array("the zeros", zeros, (self.size + 1, self.size)) == 0)

    def model(self, layout: Layout) -> Transitions:
        """Build the model of the transitions, with or without covariates."""
        if len(self.held & {*_LOGIT_NAMES}) == 1:
            raise ValueError(
                "the transitions' coefficients and intercepts can only be fixed together"
            )
        fits_transitions = not self.held & {"transmat_", *_LOGIT_NAMES}
        arguments = (
            self._allowed(layout),
            np.array([*[fits_transitions] * self.size, "startprob_" not in self.held]),
            layout.prior,
        )
        if design := self.design(layout):
            return CovariateTransitions(
                *arguments, design, is_stationary=self.initial == "stationary"
            )
        return Transitions(*arguments, is_stationary=self.initial == "stationary")

    def _probabilities(self, given: Attributes, fallback: Array) -> Array:
        """The chain's (k + 1, k) probabilities. `fallback` supplies those that are not given."""
        probabilities = fallback.astype(np.float64)
        k = self.size
        names = given.keys() & self.names
        if "transmat_" in names:
            probabilities[:-1] = checked_shares(
                "each line of transmat_", given["transmat_"], (k, k)
            )
        if "startprob_" in names:
            probabilities[-1] = checked_shares("startprob_", given["startprob_"], (k,))
        return probabilities

    def restore(self, layout: Layout, given: Attributes, fallback: Any) -> Any:
        chain = self.model(layout)
        k = self.size
        probabilities = chain.completed(self._probabilities(given, chain.typical(fallback)))
        if (design := self.design(layout)) is None:
            return probabilities
        defaults = self.export(layout, fallback)
        slopes, intercepts = (
            checked_array(name, given.get(name, defaults[name]), defaults[name].shape)
            for name in _LOGIT_NAMES
        )
        log_odds = design.restore(slopes.reshape(k * k, -1), intercepts.ravel()).reshape(k, k, -1)
        return Logits(probabilities[-1], log_odds - np.einsum("iia->ia", log_odds)[:, None])

    def export(self, layout: Layout, mixing: Any) -> dict[str, Tree]:
        attributes = _by_attribute(self.model(layout).typical(mixing))
        k = self.size
        if design := self.design(layout):
            slopes, intercepts = design.export(mixing.coefficients.reshape(k * k, -1))
            attributes |= zip(
                _LOGIT_NAMES, (slopes.reshape(k, k, -1), intercepts.reshape(k, k)), strict=True
            )
        return attributes

    def check_rows(self, layout: Layout, rows: Batch) -> None:
        check_reachable(self._allowed(layout), rows)

    def warm_values(self, previous: Fit) -> Attributes:
        allowed = self._allowed(previous.layout)
        probabilities = np.maximum(
            self._probabilities(previous.attributes, allowed), _WARM_START_FLOOR * allowed
        )
        floored = _by_attribute(probabilities / probabilities.sum(axis=1, keepdims=True))
        return {name: floored[name] for name in (floored.keys() & self.names) - self.held}

    def auto_prior(self, prior: Prior, data: Dataset, pool: Pool, *, is_started: bool) -> Prior:
        return prior._replace(
            first_state=float(data.n_units(pool) < ROWS_NEEDED * self.size),
            transitions=float(
                not is_started and prior.n_rows < _ROWS_PER_TRANSITION * self.size**2
            ),
        )

    def constrained(self, layout: Layout, given: Attributes) -> Layout:
        """Record in the layout which given probabilities are zero, so that they stay zero."""
        zeros = self._probabilities(given, np.ones((self.size + 1, self.size))) == 0
        return replace(layout, zeros=_by_attribute(zeros)) if zeros.any() else layout

    def warnings(
        self, problem: Problem, result: Result[Params], row_weight: float
    ) -> Iterator[str]:
        chain = cast(MarkovModel, problem.model).chain
        if not isinstance(chain, CovariateTransitions) or self.size == 1 or not chain.free[0]:
            return
        blocks = result.stats.mixing.information / row_weight
        if terms := dict.fromkeys(
            term for block in blocks for term in chain.design.separating_terms(block)
        ):
            yield (
                f"perfect separation: a move is ruled in or out by {quoted(terms)}, so its odds "
                "ratios have no finite best value; those shown are where the fit stopped"
            )

    def shares(self, attributes: Attributes) -> Array | None:
        if not attributes.keys() >= {"startprob_", "transmat_"}:
            return None
        return long_run_shares(attributes["startprob_"], attributes["transmat_"])

    def tables(self, fit: Fit, errors: Attributes | None) -> list[Section]:
        design = self.design(fit.layout)
        odds_ratios = (
            [_odds_ratio_table(fit, design.names, errors)] if design and self.size > 1 else []
        )
        return [
            _transition_table(fit, " The covariates are at their means." if design else ""),
            *odds_ratios,
        ]


def _by_attribute(mixing: Array) -> dict[str, Tree]:
    """Split a (k + 1, k) array into `startprob_` and `transmat_`."""
    return {"startprob_": mixing[-1].copy(), "transmat_": mixing[:-1].copy()}


def _transition_table(fit: Fit, remark: str) -> Section:
    transmat = fit.array("transmat_")
    startprob = fit.array("startprob_")
    titles = fit.titles
    rows = []
    for j, share in enumerate(long_run_shares(startprob, transmat)):
        leaving = np.delete(transmat[j], j).sum()
        stay = number(1 / leaving, 10.0) if leaving > _ABSORBING else "for good"
        rows.append(
            [titles[j], *map(percent, transmat[j]), stay, percent(share), percent(startprob[j])]
        )
    header = ["from", *(f"to {title}" for title in titles), "stay", "long run", "at the start"]
    note = (
        'Each line gives the chances of the next row\'s state. "Stay" is how many rows a visit '
        'lasts on average, and "long run" is the state\'s share of a very long sequence.'
    )
    return Section("Transitions", header, rows, [note + remark])


def _odds_ratio_table(fit: Fit, terms: Sequence[str], errors: Attributes | None) -> Section:
    titles = fit.titles
    rows = [
        [
            f"{titles[i]} to {titles[j]}",
            *(odds_ratio(fit, errors, _LOGIT_NAMES[0], (i, j, t)) for t in range(len(terms))),
        ]
        for i, j in np.argwhere(~np.eye(len(titles), dtype=bool)).tolist()
    ]
    note = (
        "One more unit of a covariate multiplies the odds of a move against staying by this, "
        f"so 1 is no effect.{levels_note(fit)}"
    )
    intervals = " In brackets, 95% intervals." if errors else ""
    return Section("Odds ratios of the moves", ["", *terms], rows, [note + intervals])
