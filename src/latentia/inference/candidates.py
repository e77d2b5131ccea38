"""`Candidate`: one model in a selection's grid, with its search and its results."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from latentia.data.empty_rows import case_weights
from latentia.data.types import Array, Params
from latentia.engine.abilities import has
from latentia.engine.executor import Executor
from latentia.engine.result import ObjectiveDecreased, Result, Status
from latentia.engine.search import Search
from latentia.engine.thread_pool import Pool
from latentia.fitting import solving
from latentia.fitting.criteria import CRITERIA, criteria
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Definition, Problem
from latentia.fitting.fit import Fit
from latentia.fitting.prediction import assignment_totals
from latentia.inference.selection_advice import Row
from latentia.models.abilities import Fittable, HasPosterior, require


class Candidate:
    """One combination of options in the grid. Once fitted, it gives a row of the selection's table."""

    def __init__(self, base: Definition, choice: Mapping[str, object]) -> None:
        self.definition = base
        self.choice = choice
        # Candidates of one kind differ only in their size.
        self.kind = repr({k: v for k, v in choice.items() if k != base.size_option})
        self.error: Exception | None = None
        self.search: Search | None = None  # None if the candidate is fitted on its own
        self.is_explored = False
        self.n_units: float | None = None  # the criteria's sample size, if they count persons
        self.rng: np.random.Generator
        self.figures: dict[str, float] = {}
        self.data: Dataset
        self.problem: Problem
        self.outcome: solving.Outcome
        self.is_alone = False  # whether it was fitted just as it would be outside a selection
        self.cached_posterior: tuple[Params, Array] | None = (
            None  # caches `posterior`, with its parameters
        )

    @property
    def model(self) -> Fittable:
        return self.problem.model

    @property
    def k(self) -> int:
        return self.definition.k

    def attempt(self, work: Callable[["Candidate"], object]) -> None:
        """Run `work` on this candidate unless it has failed, and record a failure in `error`."""
        try:
            if self.error is None:
                work(self)
        except (ValueError, ObjectiveDecreased) as error:
            self.error = error

    @property
    def has_optimum(self) -> bool:
        return (
            self.error is None and self.search is not None and self.search.race.leader is not None
        )

    def posterior(self) -> Array:
        """The posterior of the search's sample, under the best optimum so far."""
        assert self.search
        params = self.search.race.winner.point.params
        if self.cached_posterior is None or self.cached_posterior[0] is not params:
            self.cached_posterior = (
                params,
                require(self.model, HasPosterior).posterior(params, self.search.sample)[0],
            )
        return self.cached_posterior[1]

    def explore(self) -> None:
        """Run the full search, however far behind the other candidates this one is."""
        assert self.search
        self.search.race.target = -math.inf
        self.search.explore()

    def estimate(self, criterion: str) -> float:
        """The criterion as far as the search has come, scaled from the sample to all the rows."""
        if not self.has_optimum or not self.search or self.search.race.winner.is_degenerate():
            return math.inf
        race = self.search.race
        icl_penalty = 0.0
        scale = self.search.executor.weight / race.executor.weight
        if criterion == "icl":
            icl_penalty = float(
                -np.log(self.posterior().max(axis=0)) @ case_weights(self.search.sample)
            )
        optimism = self.model.n_parameters * (scale - 1) / 2  # what a sample overfits by, scaled up
        log_likelihood = race.winner.objective * scale - optimism + self.data.log_jacobian
        return self._criteria(log_likelihood, icl_penalty * scale)[criterion]

    @functools.cached_property
    def _unscored(self) -> float:
        return solving.unscored_total(self.definition, self.data, self.problem.layout)

    def _criteria(self, log_likelihood: float, icl_penalty: float = 0.0) -> dict[str, float]:
        size = self.data.size.of_units(self.n_units, self.data.row_weight)
        return criteria(log_likelihood + self._unscored, self.model.n_parameters, size, icl_penalty)

    def log_likelihood_needed(self, criterion: str, value: float) -> float:
        """The log-likelihood that would bring the criterion down to `value`."""
        return (self._criteria(self.data.log_jacobian)[criterion] - value) / 2 * self.data.size.unit

    @property
    def result(self) -> Result[Params]:
        return self.outcome.result

    def measure(self, result: Result[Params], executor: Executor) -> None:
        """Check the finished result, and store its criteria and other statistics in `figures`."""
        self.outcome = solving.check_result(
            self.definition, self.data, self.problem, result, executor
        )
        icl_penalty = 0.0
        figures = {}
        result = self.result
        model = self.model
        if has(model, HasPosterior):
            params = result.params
            totals = executor.total(
                lambda b: assignment_totals(model.posterior(params, b)[0], case_weights(b))
            )
            weight, _, icl_penalty, entropy = totals.sum(axis=1).tolist()
            k = totals.shape[1]
            figures["entropy"] = 1 - entropy / (weight * math.log(k)) if k > 1 else math.nan
            figures["smallest_class"] = float(totals[0, : self.k].min() / weight)
        figures |= self._criteria(result.log_likelihood, icl_penalty)
        self.figures = figures | {"log_likelihood": result.log_likelihood}

    def rank(self, criterion: str, margin: float = 0.0) -> tuple[bool, bool, float]:
        """The key that sorts candidates best first, with degenerate and then failed ones last."""
        if self.error is not None:
            return True, True, 0.0
        # Rounding ties, as between structures that coincide, go to the earlier candidate.
        return (
            False,
            self.result.status is Status.DEGENERATE,
            round(self.figures[criterion] + margin, 2),
        )

    @property
    def row(self) -> Row:
        fitted = self.error is None
        names = ("log_likelihood", *CRITERIA, "entropy", "smallest_class")
        figures: dict[str, object] = {name: self.figures.get(name, math.nan) for name in names}
        figures |= self.figures
        return {**self.choice} | {
            "log_likelihood": figures.pop("log_likelihood"),
            "n_parameters": self.model.n_parameters if fitted else None,
            **figures,
            "prior": self.outcome.problem.layout.prior.strength if fitted else None,
            "n_starts": self.result.search.n_starts if fitted else 0,
            "n_agreeing": self.result.search.n_agreeing if fitted else 0,
            "status": str(self.result.status) if fitted else "failed",
            "error": None if fitted else str(self.error),
        }

    def make_fit(self, pool: Pool) -> Fit:
        """The finished `Fit`. A candidate that failed raises its error."""
        if self.error is not None:
            raise self.error
        fit = solving.make_fit(self.definition, self.data, self.outcome, pool)
        return replace(fit, training=fit.training and fit.training._replace(n_units=self.n_units))
