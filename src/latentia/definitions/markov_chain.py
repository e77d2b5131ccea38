"""`Chain`: the mixing of the definitions whose states follow a Markov chain."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from latentia.data.batch import Batch
from latentia.data.checks import checked_array, checked_rates, checked_shares
from latentia.data.formatting import number, percent
from latentia.data.messages import quoted
from latentia.data.row_times import AS_THEY_LIE
from latentia.data.stamps import DATES, DURATIONS
from latentia.data.timeline import ORDER, UNEVEN, Timeline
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
from latentia.fitting.from_parameters import length_along
from latentia.fitting.layout import Layout
from latentia.models.covariate_transitions import CovariateTransitions, Logits
from latentia.models.markov import MarkovModel, check_reachable
from latentia.models.matrix_exponential import Exponentials
from latentia.models.rate_transitions import RateTransitions
from latentia.models.transitions import Transitions, long_run_shares

INITIAL_CHOICES = {name: name for name in ("free", "stationary")}
INITIAL = flags.INITIAL._replace(choices=INITIAL_CHOICES)
_STATE = (Axis.COMPONENT,)
_STARTPROB = Attribute("chance at the start", Range.PROBABILITY, _STATE, can_fix=True)
_TRANSMAT = Attribute("chance of going", Range.PROBABILITY, 2 * _STATE, can_fix=True, joiner="to")
_LOG_ODDS = Attribute(
    "log odds at zero of going", Range.FREE, 2 * _STATE, can_fix=True, joiner="to", is_effect=True
)
RATES = "transition_rates_"
_RATES = Attribute(
    "rate of going", Range.INTENSITY, 2 * _STATE, can_fix=True, is_optional=True, joiner="to"
)
_LOGIT_NAMES = "transition_coef_", "transition_intercept_"
# A warm start raises fitted zeros to this probability: it costs nothing, and EM can move off it.
_WARM_START_FLOOR = 1e-7
_ROWS_PER_TRANSITION = 20  # with fewer, many possible transitions are never seen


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

        Only a chain in continuous time has rates. The other optional ones follow from the rest, and are
        evaluated at the covariates' means.
        """
        startprob, transmat = _STARTPROB, _TRANSMAT
        if self.initial == "stationary":
            startprob = startprob._replace(can_fix=False, is_optional=True)
        if self.covariate_axis is None:
            return {"startprob_": startprob, "transmat_": transmat, RATES: _RATES}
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

    def timeline_for(self, found: Timeline, start: object) -> Timeline:
        """Covariates keep one step a row. Uneven times, or rates in the start, make time continuous."""
        if self.covariate_axis:
            return found._replace(spacing=ORDER, n_absent=0)
        has_rates = isinstance(start, Mapping) and RATES in start
        return found.in_days() if has_rates or found.spacing == UNEVEN else found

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
        fits_transitions = not self.held & {"transmat_", RATES, *_LOGIT_NAMES}
        arguments = (
            self._allowed(layout),
            np.array([*[fits_transitions] * self.size, "startprob_" not in self.held]),
            layout.prior,
        )
        if design := self.design(layout):
            return CovariateTransitions(
                *arguments, design, is_stationary=self.initial == "stationary"
            )
        if step := _continuous_step(layout):
            if "transmat_" in self.held:
                raise ValueError(
                    f'the times are uneven, so fix "{RATES}" and not "transmat_", or {AS_THEY_LIE}'
                )
            return RateTransitions(*arguments, step, is_stationary=self.initial == "stationary")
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

    def _rates(self, given: Attributes, fallback: Array, step: float) -> Array:
        """The (k + 1, k) parameters in continuous time. A `transmat_` stands for the rates of one step."""
        params = self._probabilities(given, fallback)
        if RATES in given:
            params[:-1] = step * checked_rates(RATES, given[RATES], self.size)
        return np.asarray(params * (1 - np.eye(self.size + 1, self.size)))

    def is_complete(self, given: Attributes) -> bool:
        return {*given, *(["transmat_"] if RATES in given else [])} >= set(self.names)

    def completed(self, given: Attributes) -> Attributes:
        """The attributes, with the `transmat_` that any rates give for one unit of time."""
        if RATES not in given:
            return given
        k = length_along(given, (RATES,), 0, 2)
        rates = checked_rates(RATES, given[RATES], k)
        return {
            **given,
            "transmat_": Exponentials(rates * ~np.eye(k, dtype=bool), np.ones(1)).matrices[0],
        }

    def implied_layout(self, layout: Layout, given: Attributes) -> Layout:
        timeline = Timeline().in_days() if RATES in given else None
        return self.constrained(
            replace(layout, schema=replace(layout.schema, timeline=timeline)), given
        )

    def restore(self, layout: Layout, given: Attributes, fallback: Any) -> Any:
        chain = self.model(layout)
        k = self.size
        if step := _continuous_step(layout):
            return chain.completed(self._rates(given, fallback, step))
        if RATES in given:
            raise ValueError(f"this chain takes even steps, so it has no {RATES}")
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
        if step := _continuous_step(layout):
            attributes[RATES] = (mixing[:-1] - np.diag(mixing[:-1].sum(axis=1))) / step
        if design := self.design(layout):
            slopes, intercepts = design.export(mixing.coefficients.reshape(k * k, -1))
            attributes |= zip(
                _LOGIT_NAMES, (slopes.reshape(k, k, -1), intercepts.reshape(k, k)), strict=True
            )
        return attributes

    def check_rows(self, layout: Layout, rows: Batch) -> None:
        check_reachable(self._allowed(layout), rows, is_continuous=bool(_continuous_step(layout)))

    def warm_values(self, previous: Fit) -> Attributes:
        if RATES in previous.attributes:
            return {}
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
        ones = np.ones((self.size + 1, self.size))
        zeros = self._probabilities(given, ones) == 0
        if _continuous_step(layout):
            zeros = (self._rates(given, ones, 1.0) == 0) & (np.eye(self.size + 1, self.size) == 0)
        return replace(layout, zeros=_by_attribute(zeros)) if zeros.any() else layout

    def warnings(
        self, problem: Problem, result: Result[Params], row_weight: float
    ) -> Iterator[str]:
        chain = cast(MarkovModel, problem.model).chain
        timeline = problem.layout.schema.timeline
        if self.covariate_axis and timeline and not timeline.is_regular:
            yield "the gaps between rows differ, but with covariates on the transitions each row is one step"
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
        if RATES in fit.attributes:
            return [_rate_table(fit)]
        return [
            _transition_table(fit, " The covariates are at their means." if design else ""),
            *odds_ratios,
        ]


def _continuous_step(layout: Layout) -> float:
    """The median gap of a chain in continuous time, or 0 for a chain of steps."""
    timeline = layout.schema.timeline
    return timeline.step if timeline and timeline.spacing == UNEVEN else 0.0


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
        stay = number(1 / leaving, 10.0) if leaving * fit.longest_span > 1 else "for good"
        rows.append(
            [titles[j], *map(percent, transmat[j]), stay, percent(share), percent(startprob[j])]
        )
    header = ["from", *(f"to {title}" for title in titles), "stay", "long run", "at the start"]
    note = (
        'Each line gives the chances of the next step\'s state. "Stay" is how many steps a visit '
        'lasts on average, and "long run" is the state\'s share of a very long sequence.'
    )
    return Section("Transitions", header, rows, [note + remark])


def _rate_table(fit: Fit) -> Section:
    rates, startprob = fit.array(RATES), fit.array("startprob_")
    titles = fit.titles
    rows = []
    for j, share in enumerate(long_run_shares(startprob, fit.array("transmat_"))):
        stay = number(-1 / rates[j, j]) if rates[j, j] else "for good"
        cells = [
            "" if i == j else number(rate, -rates[j, j] / 10) for i, rate in enumerate(rates[j])
        ]
        rows.append([titles[j], *cells, stay, percent(share), percent(startprob[j])])
    timeline = cast(Timeline, fit.layout.schema.timeline)
    unit = "day" if timeline.kind in (DATES, DURATIONS) else "unit of time"
    header = ["from", *(f"to {title}" for title in titles), "stay", "long run", "at the start"]
    note = (
        f'Each line gives the rates of going to the other states, for each {unit}. "Stay" is how long a '
        'visit lasts on average, in that unit, and "long run" is the state\'s share of a very long time.'
    )
    return Section("Transition rates", header, rows, [note])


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
