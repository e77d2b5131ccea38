"""Choose among models by an information criterion, or by the silhouette."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

from latentia.data.messages import check_choice
from latentia.data.row_arguments import LABELS, Call
from latentia.definitions.components import correlated_width
from latentia.engine.result import History, Status, check_count
from latentia.engine.seeds import generator
from latentia.engine.thread_pool import Pool
from latentia.families.structures import COVARIANCE_TYPES
from latentia.fitting import progress
from latentia.fitting.criteria import CRITERIA
from latentia.fitting.definition import Definition, Grid
from latentia.fitting.fit import Fit, Notice
from latentia.fitting.reading import Readings, accepted
from latentia.fitting.refitting import continued
from latentia.inference import bootstrap, silhouette
from latentia.inference.candidates import Candidate
from latentia.inference.grid_search import GridSearch
from latentia.inference.group_count import GROUPS, structures_for
from latentia.inference.selection_advice import Row
from latentia.inference.silhouette import SILHOUETTE

COUNTS = ("rows", "persons")
_LARGE_TABLE = 100_000  # rows from which the number of groups is chosen on a sample
_FIRST_SAMPLE_ROWS, _SAMPLE_GROWTH = 16_000, 4
_CLEAR_LEAD = (
    0.03  # in the cost of the criterion "groups": a smaller lead leaves the choice in doubt
)


class Choice(NamedTuple):
    """The outcome of a selection: the best fit, and a row for each candidate."""

    best: Fit
    table: list[Row]  # best first
    criterion: str
    warnings: Sequence[Notice] = ()  # about the selection; the best fit carries its own
    n_sampled: int = 0  # the rows that the table is of, or 0 if it is of all


def checked_criterion(definition: Definition, criterion: str, *, has_sizes: bool = True) -> str:
    """The criterion to use, once checked. `has_sizes` says whether the user gave the sizes to try.

    "bic" means the silhouette for a model with no likelihood.
    """
    check_choice("criterion", criterion, ("auto", GROUPS, *CRITERIA, SILHOUETTE))
    if criterion == "auto":
        criterion = GROUPS if definition.counts_groups and not has_sizes else "bic"
    if criterion == "bic" and not definition.has_likelihood:
        return SILHOUETTE
    if (criterion == SILHOUETTE) == definition.has_likelihood or (
        criterion in ("icl", GROUPS) and not definition.takes(LABELS)
    ):
        raise ValueError(f"{definition.name} has no {name_of(criterion)} to select by")
    return criterion


def name_of(criterion: str) -> str:
    """A criterion's name as it is printed, such as "BIC"."""
    return {SILHOUETTE: criterion, GROUPS: "distinct groups"}.get(criterion, criterion.upper())


def default_grid(
    definition: Definition, readings: Readings, sizes: Sequence[int] = (), criterion: str = "auto"
) -> tuple[Grid, str]:
    """The grid to search when the user gives none, or gives only `sizes`; and the checked criterion.

    With known labels, the only size is the number of their classes. Otherwise sizes stop where the
    model is no longer identified.
    """
    if not sizes and (classes := readings.count_classes()) > 1:
        sizes = [classes]
    sizes = sizes or ([definition.only_size] if definition.only_size else [])
    criterion = checked_criterion(definition, criterion, has_sizes=bool(sizes))
    largest = definition.with_options(
        {definition.size_option: max(sizes, default=definition.default_max_size)}
    )
    with Pool(definition.n_jobs) as pool:
        layout = largest.learn_layout(readings.of(largest), pool)
    limit = max(1, int(min(definition.default_max_size, definition.size_limit(layout))))
    sizes = sizes or range(1 if definition.has_likelihood else 2, limit + 1)
    grid: Grid = {definition.size_option: [*sizes], **definition.grid(layout)}
    if criterion == GROUPS and len(grid.get("covariance_type", [])) == len(COVARIANCE_TYPES):
        grid["covariance_type"] = [
            *structures_for(correlated_width(layout), readings.of(largest).n_rows)
        ]
    return grid, criterion


def checked_grid(definition: Definition, grid: Mapping[str, object]) -> Grid:
    """The user's grid, with its names checked and a list of values for each."""
    axes: Grid = {}
    for name, values in grid.items():
        check_choice("parameter in grid", name, definition.options)
        is_many = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        axes[name] = list(values) if isinstance(values, Iterable) and is_many else [values]
        if not axes[name]:
            raise ValueError(f'the grid has no values for "{name}"')
    return axes


def choose(
    definition: Definition,
    readings: Readings,
    grid: Grid,
    criterion: str = "bic",
    *,
    count: str = "rows",
    n_bootstrap: int = 0,
) -> Choice:
    """Fit every candidate in the grid, and choose the best by the criterion.

    With `n_bootstrap`, each size of the best kind of model is also tested against the size before.
    """
    check_choice("thing to count", count, COUNTS)
    check_count("n_bootstrap", n_bootstrap, least=0)
    if n_bootstrap:
        bootstrap.check_testable([definition], readings.arguments)
    choices = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    if (criterion := checked_criterion(definition, criterion)) == SILHOUETTE:
        best, rows, warnings = silhouette.compare(definition, readings, choices)
        return Choice(best, rows, criterion, warnings or [*_edge_warnings(best, grid)])
    is_plain = not (
        readings.is_sample
        or n_bootstrap
        or readings.count_classes()
        or readings.arguments.get("start") is not None
    )
    if (
        criterion == GROUPS
        and is_plain
        and count == "rows"
        and (found := _choose_on_sample(definition, readings, grid))
    ):
        return found
    candidates = [Candidate(definition, choice) for choice in choices]
    with (
        Pool(definition.n_jobs) as pool,
        progress.bar(definition.verbose, "Selecting", 100) as show,
    ):
        ranked = GridSearch(candidates, criterion, pool, show).run(
            readings, generator(definition.random_state), counts_persons=count == "persons"
        )
        best = ranked[0].make_fit(pool)
        same_kind = sorted(
            (c for c in ranked if c.kind == ranked[0].kind and not c.error), key=lambda c: c.k
        )
        fits = [c.make_fit(pool) for c in same_kind] if n_bootstrap else []
    if best.training and best.training.n_units == 1:
        raise ValueError("the table is one sequence, so there are no persons to count")
    table = {c: c.row for c in ranked}
    notices = [*_edge_warnings(best, grid)]
    if n_bootstrap:
        for row in table.values():
            row["p_value"] = math.nan
    for candidate, pair in zip(same_kind[1:], itertools.pairwise(fits), strict=False):
        table[candidate]["p_value"], messages = _bootstrap_test(pair, readings, n_bootstrap)
        notices += [
            Notice(f"the test of {pair[1].definition.k}: {message}") for message in messages
        ]
    return Choice(best, list(table.values()), criterion, notices)


def _choose_on_sample(definition: Definition, readings: Readings, grid: Grid) -> Choice | None:
    """Count the groups of a large table on a sample, which grows while the choice is in doubt.

    The winner is then fitted to all the rows. Returns None if only all the rows can settle the choice.
    """
    n_rows = len(
        readings.of(definition.with_options({name: grid[name][0] for name in grid})).counted
    )
    size, last_k = _FIRST_SAMPLE_ROWS, None
    while _SAMPLE_GROWTH * size <= n_rows and n_rows >= _LARGE_TABLE:
        # A sample may lack what the model needs, such as a cell in some column.
        with contextlib.suppress(ValueError):
            choice = choose(definition, readings.sampled(size), grid, GROUPS)
            best = choice.best
            costs = sorted(
                row[GROUPS] for row in choice.table if not math.isnan(row.get(GROUPS, math.nan))
            )
            is_clear = best.k > 1 and choice.table[0][GROUPS] + _CLEAR_LEAD <= min(
                costs[1:], default=math.inf
            )
            if is_clear or best.k == last_k:
                fit = continued(
                    best.definition, readings.of(best.definition), best, keeps_order=False
                )
                assert fit.training
                assert best.training
                if fit.training.status is not Status.DEGENERATE:
                    stages, others = best.training.history
                    stages = [
                        *(stage._replace(is_sample=True) for stage in stages),
                        *fit.training.history.stages,
                    ]
                    training = fit.training._replace(
                        search=best.training.search, history=History(stages, others)
                    )
                    fit = replace(fit, training=training)
                    return choice._replace(best=fit, n_sampled=size)
            last_k = best.k
        size *= _SAMPLE_GROWTH
    return None


def _bootstrap_test(
    pair: tuple[Fit, Fit], readings: Readings, n_bootstrap: int
) -> tuple[float, list[str]]:
    """The p-value of the bootstrap test between two fits, and the test's warnings."""
    if any(fit.training and fit.training.status is Status.DEGENERATE for fit in pair):
        return math.nan, []
    seed = pair[1].definition.random_state
    test = bootstrap.ratio_test(
        pair, readings.X, accepted(pair[0], readings.arguments, Call.TOTAL), n_bootstrap, seed
    )
    return test.p_value, [notice.message for notice in bootstrap.warnings_about(test)]


def _edge_warnings(best: Fit, grid: Grid) -> Iterator[Notice]:
    """A warning, if the best size is at an edge of the grid and a size beyond it is possible."""
    name = best.definition.size_option
    k = best.definition.k
    sizes = {int(size) for size in grid.get(name, []) if isinstance(size, Integral)}
    if len(sizes) > 1 and (
        k == max(sizes) < best.definition.size_limit(best.layout)
        or k == min(sizes) > (1 if best.definition.has_likelihood else 2)
    ):
        side = "larger" if k == max(sizes) else "smaller"
        yield Notice(
            f"the best {name}, {k}, is at the edge of the grid of sizes; a {side} one may be better"
        )
