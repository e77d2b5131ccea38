"""The definition of `StateSpace`, the linear Gaussian state-space model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from latentia.data.batch import Batch
from latentia.data.formatting import count, listed, number
from latentia.data.messages import check_choice, quoted
from latentia.data.row_arguments import COMMON, SERIES
from latentia.data.row_times import AS_THEY_LIE
from latentia.data.schema import Column, Schema
from latentia.data.timeline import UNEVEN, Timeline
from latentia.data.types import Params
from latentia.engine.result import Result, check_count
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Attribute, Axis, Range
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Moments, Problem, UserStart
from latentia.fitting.description import Description, Figure, Section
from latentia.fitting.fit import Fit
from latentia.fitting.flags import INITIAL, NOISE_TYPE, Flag
from latentia.fitting.from_parameters import NAMES, column_names, length_along
from latentia.fitting.held_values import HeldValues
from latentia.fitting.layout import Layout
from latentia.fitting.prior_option import LikelihoodDefinition
from latentia.models.abilities import Fittable
from latentia.models.dynamics import initial_state
from latentia.models.dynamics.model import StateSpaceModel
from latentia.models.dynamics.parameterization import (
    INITIAL_MOMENTS,
    LOADINGS,
    NOISE,
    OFFSETS,
    PROCESS_COVARIANCE,
    TRANSITION,
    Parameterization,
)
from latentia.models.dynamics.structural import StructuralModel, Structure

_INITIAL_CHOICES = {name: name for name in ("stationary", "diffuse")}
_NOISE_TYPES = {name: name for name in ("diagonal", "full")}
_TRENDS = {name: name for name in ("level", "linear")}
_MAX_PERIOD = 100  # estimates of the states cost the cube of this for each row
_STATE, _COLUMN = (Axis.COMPONENT,), (Axis.COLUMN,)
_MATRICES = {
    TRANSITION: Attribute("carry-over", Range.FREE, 2 * _STATE, joiner="from", is_effect=True),
    PROCESS_COVARIANCE: Attribute(
        "variance", Range.COVARIANCE, (Axis.INNER, Axis.INNER), joiner="of the shocks to"
    ),
    LOADINGS: Attribute("loading", Range.FREE, (*_COLUMN, Axis.INNER), is_effect=True),
    OFFSETS: Attribute("offset", Range.FREE, _COLUMN),
    NOISE: Attribute("variance", Range.COVARIANCE, 2 * _COLUMN, joiner="of the noise in"),
    INITIAL_MOMENTS[0]: Attribute("mean at the start", Range.FREE, _STATE),
    INITIAL_MOMENTS[1]: Attribute(
        "variance", Range.COVARIANCE, (Axis.INNER, Axis.INNER), joiner="at the start of"
    ),
}
_MAX_STATES = 40  # each row keeps a (k, k) matrix
_MAX_COLUMNS = 2000  # the observation covariance is a (d, d) matrix
_MAX_COLUMNS_SHOWN = 40
# A stationary fit gets a warning if its spectral radius is above _PERSISTENT_RADIUS, and an average
# sequence is shorter than _MIN_DECAY_TIMES times 1 / (1 - radius) rows.
_PERSISTENT_RADIUS = 0.97
_MIN_DECAY_TIMES = 4
_NEGLIGIBLE_SHARE = 1e-4  # of a structural model's variances together; less is reported as about 0
_SLOPE_STEPS = 10  # a slope's variance is judged by its effect over so many steps
_UNIT_ROOT_TOLERANCE = 1e-9  # a spectral radius this close to 1 is reported as never fading


@dataclass(frozen=True, kw_only=True, eq=False)
class StateSpaceDefinition(LikelihoodDefinition):
    name, command, noun = "StateSpace", "statespace", "state"
    default_max_size = 4
    row_arguments = *COMMON, *SERIES
    flags = (
        INITIAL._replace(choices=_INITIAL_CHOICES),
        NOISE_TYPE._replace(choices=_NOISE_TYPES),
        Flag("trend", "trend", "For statespace: the trend of one series.", "level|linear", _TRENDS),
        Flag(
            "seasonal",
            "seasonal",
            "For statespace: the steps in its season, such as 12.",
            "N",
            parse=int,
        ),
    )
    extra_attributes = INITIAL_MOMENTS
    degenerate_message = (
        "some columns follow exactly from the others, so the likelihood means little; "
        "leave them out"
    )

    n_components: int = 1
    initial: str = "stationary"
    noise_type: str = "diagonal"
    trend: str | None = None
    seasonal: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("initial", self.initial, [*_INITIAL_CHOICES, "known"])
        check_choice("noise type", self.noise_type, _NOISE_TYPES)
        check_choice("solver for a state space", self.solver, ("auto", "plain", "squarem"))
        if self.trend is not None:
            check_choice("trend", self.trend, _TRENDS)
        if self.seasonal is not None:
            check_count("seasonal", self.seasonal, least=2, alternative="None or ")
            if self.seasonal > _MAX_PERIOD:
                raise ValueError(
                    f"the season has {self.seasonal:,} steps, and the limit is {_MAX_PERIOD}"
                )
        if self.structure and self.n_components not in (1, self.k):
            raise ValueError(
                "the trend and the season settle the states, so leave n_components out"
            )
        if self.structure and self.initial == "known":
            raise ValueError("a trend has a diffuse start, so leave initial out")
        if self.k > _MAX_STATES and not self.structure:
            raise ValueError(
                f"n_components is {self.k:,}, and the limit for a state space is {_MAX_STATES}"
            )

    @property
    def structure(self) -> Structure | None:
        """The trend and the season, if the options ask for them. A season alone comes with a level."""
        return (
            Structure(self.trend == "linear", self.seasonal or 1)
            if self.trend or self.seasonal
            else None
        )

    @property
    def k(self) -> int:
        return self.structure.k if self.structure else self.n_components

    @property
    def only_size(self) -> int | None:
        return self.k if self.structure else None

    @property
    def component_names(self) -> list[str]:
        if not self.structure:
            return []
        return [
            *self.structure.shocked,
            *(f"season lag {lag}" for lag in range(1, self.structure.period - 1)),
        ]

    def transform_names(self, layout: Layout) -> list[str]:
        return [*self.structure.shocked] if self.structure else super().transform_names(layout)

    @property
    def _start(self) -> str:
        return "diffuse" if self.structure else self.initial

    @property
    def _whole_arrays(self) -> Attributes:
        """The arrays in `fixed` that have no free entry. The model holds those itself, even if singular."""
        return {name: value for name, value in super().held_entries.items() if _is_whole(value)}

    @property
    def held(self) -> frozenset[str]:
        return super().held | {*self._whole_arrays}

    @property
    def held_entries(self) -> Attributes:
        return {name: value for name, value in super().held_entries.items() if not _is_whole(value)}

    def starting_values(
        self, layout: Layout, user_values: Attributes, previous: Fit | None
    ) -> Attributes:
        return {**super().starting_values(layout, user_values, previous), **self._whole_arrays}

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        names = [
            name for name in _MATRICES if name not in INITIAL_MOMENTS or self.initial == "known"
        ]
        return {name: _MATRICES[name]._replace(can_fix=True) for name in names}

    def axis_names(self, layout: Layout) -> Mapping[Axis, Sequence[str]]:
        return {Axis.INNER: self.component_names or [f"state {j}" for j in range(self.k)]}

    def timeline_for(self, found: Timeline, start: object) -> Timeline:
        if found.spacing == UNEVEN:
            raise ValueError(
                f"the times are uneven, with a median gap of {found.step_in_words}, and a state space needs "
                f"a grid; round them to one, or {AS_THEY_LIE}"
            )
        return found

    def unscored_log_density(self, layout: Layout, rows: Batch) -> float:
        if self._start != "diffuse":
            return 0.0
        n_given = initial_state.n_given_cells(rows, self.k) @ rows.units.first(rows.weights)
        return float(n_given * layout.profile.typical_log_density.mean())

    def learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        if (d := len(data.families)) > _MAX_COLUMNS:
            raise ValueError(
                f"the table has {d:,} columns, and the limit for a state space is {_MAX_COLUMNS:,}"
            )
        layout = super().learn_layout(data, pool)
        if not layout.profile.spread.all():
            raise ValueError(
                f'column "{data.schema.names[layout.profile.spread.argmin()]}" is constant; leave it out'
            )
        if self.structure and d > 1:
            raise ValueError(
                f"a trend is of one series, but the table has {quoted(data.schema.names)}; keep one column"
            )
        n = data.n_counted * (1 - layout.profile.missing[0]) / data.n_units(pool)
        if self.structure and n <= self.k + 1:
            raise ValueError(
                f"the trend and the season need more than {self.k + 1} cells a series, and there are {n:,.0f}"
            )
        if data.n_units(pool) >= data.weight / data.row_weight:
            raise ValueError("every sequence has one row, so there are no dynamics to fit")
        return layout

    def _parameterization(self, layout: Layout) -> Parameterization:
        return Parameterization(
            self.k,
            layout.profile,
            layout.constants,
            self._start,
            is_full=self.noise_type == "full" and not self.structure,
            entries={path[0]: held for path, held in HeldValues(self, layout).arrays.items()}
            if self.held_entries
            else {},
        )

    def _with_fixed_matrices(self, layout: Layout, given: Attributes) -> Layout:
        """Store the matrices that are not fitted as the layout's constants."""
        if self.initial == "known" and not given.keys() >= {*INITIAL_MOMENTS}:
            raise ValueError(f'initial="known" needs {quoted(INITIAL_MOMENTS)} in start')
        held = {
            name: given[name]
            for name in self.attributes
            if name in self.held or name in INITIAL_MOMENTS
        }
        held |= self.structure.matrices if self.structure else {}
        return replace(
            layout, constants=self._parameterization(replace(layout, constants=held)).held
        )

    def model(self, layout: Layout) -> StateSpaceModel:
        if self.structure:
            return StructuralModel(
                self.structure, self._parameterization(layout), layout.prior, layout.schema.names
            )
        return StateSpaceModel(self._parameterization(layout), layout.prior, layout.schema.names)

    def build_problem(self, data: Dataset, layout: Layout, given: UserStart, pool: Pool) -> Problem:
        layout = self._with_fixed_matrices(layout, given.values)
        if given.values.keys() >= self.attributes.keys():
            model, params = self.restore(layout, given.values)
            return Problem(model, layout, params)
        model = self.model(layout)
        model.given = given.values
        return Problem(model, layout)

    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        return cast(StateSpaceModel, model).parameterization.export(params)

    def restore(self, layout: Layout, attributes: Attributes) -> tuple[StateSpaceModel, Params]:
        model = self.model(self._with_fixed_matrices(layout, attributes))
        blank = initial_state.Params(
            *np.zeros((2, self.k, self.k)), np.zeros((model.d, self.k + 1)), np.ones(model.d)
        )  # type: ignore[call-arg]
        return model, model.check(model.parameterization.with_given(blank, attributes))

    def derived(self, fit: Fit) -> Mapping[str, Callable[[], object]]:
        def initial_moment(index: int) -> object:
            model = cast(StateSpaceModel, fit.model)
            return (
                model.initial_distribution.moments(fit.params)[index]
                * (model.parameterization.state_scales, model.parameterization.covariance_scales)[
                    index
                ]
            )

        return (
            {}
            if self.initial == "known"
            else {
                INITIAL_MOMENTS[0]: lambda: initial_moment(0),
                INITIAL_MOMENTS[1]: lambda: initial_moment(1),
            }
        )

    def warnings(self, data: Dataset, problem: Problem, result: Result[Params]) -> Iterator[str]:
        if problem.layout.cell_capacity(data.n_counted) < problem.model.n_parameters:
            yield (
                f"the model is not identified: it has {problem.model.n_parameters:,} "
                "parameters; use fewer states"
            )
        radius = np.abs(np.linalg.eigvals(result.params.transition)).max()
        if (
            self._start == "stationary"
            and TRANSITION not in self.held
            and (1 - radius) * data.n_counted
            < _MIN_DECAY_TIMES * result.stats.n_sequences / data.row_weight
            and radius > _PERSISTENT_RADIUS
        ):
            yield (
                'the series have a trend or a season that does not fade; for one series, pass trend="linear" '
                'and any seasonal= period, and for several, initial="diffuse"'
            )

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        d, k = (length_along(given, (LOADINGS,), axis, 2) for axis in (0, 1))
        noise = given.get(NOISE, ())
        noise = np.diag(noise) if np.shape(noise) == (d,) else noise
        is_full = np.shape(noise) == (d, d) and np.triu(noise, 1).any()
        definition = self.with_options(
            {"n_components": k} | ({"noise_type": "full"} if is_full else {})
        )
        return definition, {
            OFFSETS: np.zeros(d),
            **given,
            **({NOISE: noise} if NOISE in given else {}),
        }

    def implied_layout(self, given: Attributes) -> Layout:
        names = column_names(given, length_along(given, (LOADINGS,), 0, 2))
        return Layout.neutral(
            Schema(tuple(map(Column, names)), NAMES in given), ("gaussian",) * len(names)
        )

    def moments(self, layout: Layout, attributes: Attributes) -> Moments:
        observation_matrix = attributes[LOADINGS]
        mean = attributes.get(INITIAL_MOMENTS[0], np.zeros(self.k))
        variances = np.diag(attributes[NOISE]) + (
            observation_matrix @ attributes[PROCESS_COVARIANCE] * observation_matrix
        ).sum(axis=1)
        return Moments(
            attributes[OFFSETS] + observation_matrix @ mean,
            np.sqrt(np.where(variances > 0, variances, 1.0)),
        )

    def describe(self, fit: Fit, errors: Attributes | None = None) -> Description:
        if self.structure:
            return _describe_structure(fit, self.structure)
        names = fit.layout.schema.names
        radius = np.abs(np.linalg.eigvals(fit.array(TRANSITION))).max()
        half_life_note = "A shock never fades."
        if 1 - radius > max(_UNIT_ROOT_TOLERANCE, 1 / fit.longest_span):
            half_life_note = (
                "The slowest shock fades to half in "
                f"{number(np.log(0.5) / np.log(radius + 1e-300), 10.0)} steps."
            )
        return Description(
            f"State space with {count(self.k, 'state')} ({self.initial} start, {self.noise_type} noise)",
            f"{count(self.k, 'hidden state').capitalize()}, moving over time, "
            f"{'lies' if self.k == 1 else 'lie'} behind "
            f"{count(len(names), 'noisy column')}. {half_life_note}",
            [half_life_note],
            tables=[_observation_table(fit), _transition_table(fit)],
            figures=[Figure.SIGNAL],
        )


def _is_whole(value: object) -> bool:
    try:
        return not np.isnan(np.array(value, np.float64)).any()
    except (TypeError, ValueError):
        return False


def _describe_structure(fit: Fit, structure: Structure) -> Description:
    variances = np.append(
        np.diag(fit.array(PROCESS_COVARIANCE))[[*structure.shocked.values()]], fit.array(NOISE)
    )
    # A slope's shocks add up over the rows, so they matter at a far smaller size.
    effects = variances * np.array(
        [_SLOPE_STEPS**3 if name == "slope" else 1 for name in [*structure.shocked, "noise"]]
    )
    rows = [
        [
            name if name == "noise" else f"change in {name}",
            "about 0" if effect < _NEGLIGIBLE_SHARE * effects.sum() else number(np.sqrt(variance)),
        ]
        for name, variance, effect in zip(
            [*structure.shocked, "noise"], variances, effects, strict=True
        )
    ]
    parts = ["a linear trend" if structure.has_slope else "a level"]
    parts += [f"a season of {structure.period} steps"] if structure.period > 1 else []
    note = (
        "At each time step, each part changes by a random shock with this standard deviation. At about 0, "
        "the part stays the same, so a slope of that kind gives a straight trend. Noise affects one value "
        "only, and does not carry over."
    )
    return Description(
        f"Structural model with {listed(parts)}",
        f"The series {quoted(fit.layout.schema.names)} is the sum of {listed([*parts, 'noise'])}.",
        tables=[Section("Shocks", ["", "standard deviation"], rows, [note])],
        figures=[Figure.PARTS],
        heading="The parts of the series",
        subject="The trend and the season" if structure.period > 1 else "The trend",
    )


def _observation_table(fit: Fit) -> Section:
    names = fit.layout.schema.names
    noise = np.sqrt(np.diag(fit.array(NOISE)))
    rows = [
        [
            name,
            *(number(value, np.abs(loadings).max() / 10) for value in loadings),
            number(offset, deviation),
            number(deviation),
        ]
        for name, loadings, offset, deviation in zip(
            names[:_MAX_COLUMNS_SHOWN], fit.array(LOADINGS), fit.array(OFFSETS), noise, strict=False
        )
    ]
    notes = [
        "A column is its offset, plus each state times its loading, plus noise with this standard deviation."
    ]
    if len(names) > _MAX_COLUMNS_SHOWN:
        notes.append(f"These are the first {_MAX_COLUMNS_SHOWN} of {len(names):,} columns.")
    return Section("Loadings", ["", *fit.titles, "offset", "noise"], rows, notes)


def _transition_table(fit: Fit) -> Section:
    lines = zip(
        fit.titles,
        fit.array(TRANSITION),
        np.sqrt(np.diag(fit.array(PROCESS_COVARIANCE))),
        strict=True,
    )
    rows = [
        [title, *(f"{value:z.3f}" for value in coefficients), number(deviation)]
        for title, coefficients, deviation in lines
    ]
    note = (
        "A state is these multiples of the states one step before, plus a shock with this "
        "standard deviation."
    )
    return Section(
        "Dynamics", ["", *(f"from {title}" for title in fit.titles), "shock"], rows, [note]
    )
