"""The base of the definitions whose components are regressions of a target on the columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np

from latentia.data.batch import Batch, cached, with_cells
from latentia.data.formatting import number, percent
from latentia.data.messages import CellError, check_choice, quoted
from latentia.data.partitioned.row_sets import Rows, mapped
from latentia.data.row_arguments import TARGET, Arguments, Call, RowArgument
from latentia.data.row_values import shown_name
from latentia.data.schema import Column, Schema
from latentia.data.types import Array, Params
from latentia.definitions.components import ComponentDefinition
from latentia.definitions.odds_ratios import levels_note
from latentia.engine.result import Result
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Attribute, Axis, Range
from latentia.families.base import Block
from latentia.families.design import Design
from latentia.families.emissions import Emissions
from latentia.families.features import not_counts
from latentia.families.profile import Profile, profile_columns
from latentia.families.redundancy import Redundancy
from latentia.families.regression import KINDS, Regression, RegressionSpec
from latentia.fitting.column_families import INTERCEPT, PREDICTOR, column_list
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Problem
from latentia.fitting.description import Card, Section
from latentia.fitting.fit import Fit
from latentia.fitting.flags import Flag
from latentia.fitting.from_parameters import NAMES, column_names, length_along
from latentia.fitting.layout import Layout, check_support
from latentia.models.abilities import Fittable
from latentia.models.regression import Regressions

TRIALS = RowArgument(
    "trials",
    "trials",
    "The column with the number of trials, for a binomial target.",
    default=1,
    needed_by=Call.LIKELIHOOD | Call.R_SQUARED,  # a prediction without them is a probability
)
OFFSET = RowArgument(
    "offset",
    "offset",
    "A column to add to the linear predictor, such as the log of an exposure.",
    default=0,
)
SHARING_FLAGS = (
    Flag(
        "shared",
        "shared",
        "Predictors whose slopes are the same in every group.",
        "A,B",
        names_columns=True,
    ),
    Flag("shared-variance", "shared_variance", "Give every group the same variance."),
)
_REGRESSION_ATTRIBUTES = {
    "coef_": Attribute(
        "coefficient", Range.FREE, (Axis.COMPONENT, Axis.TERM), can_fix=True, is_effect=True
    ),
    "intercept_": Attribute(
        "intercept", Range.FREE, (Axis.COMPONENT,), can_fix=True, is_effect=True
    ),
    "scale_": Attribute(
        "residual standard deviation", Range.POSITIVE, (Axis.COMPONENT,), can_fix=True
    ),
}
_FAMILY_WORDS = {  # the kind of regression, and what its coefficients change
    "gaussian": ("linear", "{}"),
    "poisson": ("Poisson", "the log of the mean of {}"),
    "zero_inflated_poisson": (
        "zero-inflated Poisson",
        "the log of the mean of {}, but for sure zeros,",
    ),
    "binomial": ("logistic", "the log odds of {}"),
}
_TERMS_PER_CARD = 3
_SLIGHT_DIFFERENCE = 0.15  # of the largest; a term that differs less is left off the cards
_MAX_EXPONENT = 700.0  # the exponential of a little more than this overflows float64


@dataclass(frozen=True, kw_only=True, eq=False)
class RegressionDefinition(ComponentDefinition):
    """A model in which each component has its own linear or generalized linear regression."""

    default_max_size = 5
    takes_text = True
    allowed_families: ClassVar[Sequence[str]] = KINDS

    n_components: int = 2
    family: str = "gaussian"
    shared: Sequence[str | int] = ()
    shared_variance: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("family", self.family, self.allowed_families)
        if self.shared_variance and self.family != "gaussian":
            raise ValueError(f"the {self.family} family has no variance to share")

    @property
    def regression_attributes(self) -> Mapping[str, Attribute]:
        """The regressions' attributes, in the order of their distribution's fields."""
        return _REGRESSION_ATTRIBUTES

    def used_columns(self, schema: Schema) -> tuple[Array, Array | None]:
        """The indices of the predictors, and those of a second design's columns or None.

        The second design holds the covariates of the transitions, or of the zero inflation.
        """
        return np.arange(len(schema.columns)), None

    def make_family(
        self, layout: Layout, block: Block, design: Design, form: RegressionSpec
    ) -> Regression:
        return Regression(block, design, form)

    def check_arguments(self, rows: Batch, arguments: Arguments) -> None:
        def refuse(name: str, is_bad: Array, problem: str) -> None:
            bad_rows = np.flatnonzero(is_bad & (rows.weights > 0) & ~np.isnan(rows.per_row[name]))
            if bad_rows.size:
                row = int(bad_rows[0])
                column = shown_name(arguments[name], name)
                raise CellError(column, row, f"{rows.per_row[name][row]:g} {problem}")

        trials = rows.per_row[TRIALS.name]
        if TRIALS.name in arguments and self.family != "binomial":
            raise ValueError('trials are only for family="binomial"')
        refuse(TRIALS.name, not_counts(trials), "is not a count of trials")
        y = rows.per_row.get(TARGET.name)
        if y is not None and self.family != "gaussian":
            refuse(TARGET.name, not_counts(y), f"is not a count, as the {self.family} family needs")
        if y is not None and self.family == "binomial":
            refuse(TARGET.name, y > trials, "is more successes than trials; pass trials=")

    def scored_rows(self, data: Dataset) -> Rows:
        """The rows whose targets the likelihood has."""
        return data.counted

    def learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        def with_target(rows: Batch) -> Batch:
            y = rows.per_row["y"] - rows.per_row["offset"] * (self.family == "gaussian")
            return with_cells(rows, np.column_stack([rows.X, y, rows.per_row["trials"]]))

        def learn(_: Rows) -> Layout:
            schema = data.schema
            check_support(schema, data.families, data.all_rows, self.may_lack(schema))
            rows = self.scored_rows(data)
            scan = data.scan(pool).over(rows)
            d = len(schema.columns)
            profile = profile_columns(
                scan.over(mapped(rows, with_target)), [*schema.names, "y", "trials"]
            )
            design = Design.learn(scan, schema.columns, predictors, profile.mean)
            covariate_design = (
                None
                if covariates is None
                else design
                if np.array_equal(predictors, covariates)
                else Design.learn(scan, schema.columns, covariates, profile.mean)
            )
            target = profile.of(np.arange(d, d + 2))
            return Layout(
                schema,
                data.families,
                profile.of(np.arange(d)),
                {},
                design,
                target,
                covariates=covariate_design,
            )

        predictors, covariates = self.used_columns(data.schema)
        return cached(
            data.counted,
            (
                "regression",
                self.family,
                *predictors,
                None,
                *([-1] if covariates is None else covariates),
            ),
            learn,
        )

    def emissions(self, layout: Layout) -> Emissions:
        needed = [
            name
            for name in self.regression_attributes
            if name != "scale_" or self.family == "gaussian"
        ]
        if (held := self.held & self.regression_attributes.keys()) and not held.issuperset(needed):
            raise ValueError(f"the regressions can only be fixed whole: {', '.join(needed)}")
        if layout.design is None or layout.target is None:
            raise ValueError("a regression needs predictors and a target")
        block = Block((), layout.target, Redundancy.none(0), prior=layout.prior, k=self.k)
        form = RegressionSpec(
            self.family,
            column_indices("shared", self.shared, layout.schema, INTERCEPT),
            bool(self.shared_variance),
        )
        family = self.make_family(layout, block, layout.design, form)
        return Emissions([family], [np.arange(len(layout.families))], [family.name] if held else ())

    def distributions(self, layout: Layout, attributes: Attributes) -> Attributes:
        fields = {
            name[:-1]: attributes[name] for name in self.regression_attributes if name in attributes
        }
        unscaled = {} if self.family == "gaussian" else {"scale": np.ones(self.k)}
        return {Regression.name: fields | unscaled} if fields else {}

    def export_regressions(self, model: Fittable, params: Params) -> Attributes:
        return dict(
            zip(
                self.regression_attributes,
                cast(Regressions, model).family.export(params.components[0]),
                strict=True,
            )
        )

    def derived(self, fit: Fit) -> Mapping[str, Callable[[], object]]:
        return {**super().derived(fit), "term_names_": lambda: term_names(fit)}

    def warnings(self, data: Dataset, problem: Problem, result: Result[Params]) -> Iterator[str]:
        yield from super().warnings(data, problem, result)
        family = cast(Regressions, problem.model).family
        if family.is_gaussian or self.held & _REGRESSION_ATTRIBUTES.keys():
            return
        p = family.design.width
        blocks = (
            family.information.matrices(result.stats.components[0].information)[:, :p, :p]
            / data.row_weight
        )
        blocks = blocks + (family.ties.information_from_others(blocks) if family.ties else 0.0)
        if terms := [term for block in blocks for term in family.design.separating_terms(block)]:
            yield (
                "perfect separation: within a group, the target of some rows is decided by "
                f"{quoted(dict.fromkeys(terms))}, so a coefficient has no finite best value; those "
                "shown are where the fit stopped"
            )
        has_single_rows = data.units.are_rows
        if (
            self.family == "binomial"
            and has_single_rows
            and family.profile.high[1] < (needed := 2 * self.k - 1)
        ):
            yield (
                f"the model may not be identified: {self.k} binomials need {needed} trials a "
                "row, or else only the predictors tell them apart"
            )

    def completed(self, given: Attributes) -> tuple[Self, Attributes]:
        if self.family == "gaussian":
            return self, given
        return self, {"scale_": np.ones(length_along(given, ("coef_",), 0, 2)), **given}

    def implied_layout(self, given: Attributes) -> Layout:
        """Infer the layout from the attributes of a model that has no table.

        Unless the columns are named, any that are only covariates come last.
        """
        terms = column_names(
            {NAMES: given["term_names_"]} if "term_names_" in given else {},
            length_along(given, ("coef_",), 1, 2),
        )
        implied_names = [*dict.fromkeys([*terms, *given.get("covariate_names_", ())])]
        names = column_names(
            {NAMES: given.get(NAMES, implied_names)}, len(given.get(NAMES, implied_names))
        )
        if len(names) != len(implied_names) or (
            "term_names_" in given and {*names} != {*implied_names}
        ):
            raise ValueError("each term must be a column of numbers; code a category as 0 and 1")
        schema = Schema(
            tuple(map(Column, names)),
            NAMES in given or names != column_names({}, len(implied_names)),
        )
        design, covariate_design = (
            None if used is None else Design.plain(schema.columns, used)
            for used in self.used_columns(schema)
        )
        layout = Layout.neutral(schema, (PREDICTOR,) * len(implied_names))
        return replace(
            layout,
            design=design,
            covariates=covariate_design,
            target=Profile.implied(np.zeros(2), np.ones(2)),
        )

    @property
    def kind_in_words(self) -> str:
        return f"{_FAMILY_WORDS[self.family][0]} regression"

    def coefficient_table(self, fit: Fit) -> Section:
        """The summary's table of coefficients, with a column for each component."""
        shared = [
            fit.layout.schema.names[a] if a >= 0 else INTERCEPT
            for a in column_indices("shared", self.shared, fit.layout.schema, INTERCEPT)
        ]
        lines = [
            (INTERCEPT, fit.array("intercept_")),
            *zip(term_names(fit), fit.array("coef_").T, strict=True),
        ]
        if self.family == "gaussian":
            lines.append(("residual standard deviation", fit.array("scale_")))
        note = (
            "A predictor's line is the change in "
            f"{_FAMILY_WORDS[self.family][1].format(target_name(fit))} for one more unit of it."
        )
        shared_note = (
            f" Every {self.noun} has the same for {quoted(shared)}."
            if shared and self.k > 1
            else ""
        )
        return table_by_group(fit, "Regressions", lines, note + levels_note(fit) + shared_note)

    def cards(self, fit: Fit, shares: Array, unit: str = "rows") -> list[Card]:
        """A card for each component, with its share of the `unit` and what differs among them most."""
        target = target_name(fit)
        slopes, intercepts, scales = (fit.array(name) for name in _REGRESSION_ATTRIBUTES)
        design = cast(Design, fit.layout.design)
        spreads = np.where(design.levels < 0, fit.layout.profile.spread[design.columns], 0.5)
        # How far each term moves the components apart, on the scale of the link.
        differences = np.append(
            np.ptp(slopes, axis=0) * spreads, [np.ptp(intercepts), np.ptp(scales)]
        )
        if self.k == 1:
            differences = np.append(np.abs(slopes[0]) * spreads, [0, 0])
        order = np.argsort(-differences, kind="stable")[:_TERMS_PER_CARD]
        chosen = order[differences[order] > _SLIGHT_DIFFERENCE * differences.max()].tolist()

        def mark(j: int, t: int) -> tuple[str, str]:
            if t < len(spreads):
                return self._slope_in_words(target, design.names[t], slopes[j, t])
            if t == len(spreads):
                return INTERCEPT, number(intercepts[j], np.abs(intercepts).max() / 10)
            return "standard deviation of the errors", number(scales[j])

        return [
            Card(title, f"{percent(share)} of {unit}", [mark(j, t) for t in chosen])
            for j, (title, share) in enumerate(zip(fit.titles, shares, strict=True))
        ]

    def _slope_in_words(self, target: str, term: str, slope: float) -> tuple[str, str]:
        """The target's change when a term rises by 1. With a log or logit link, it is in percent."""
        verb, sign = ("rises", "+") if slope > 0 else ("falls", "")
        change = sign + number(slope)
        if self.family != "gaussian":
            relative = 100 * np.expm1(min(slope, _MAX_EXPONENT))
            odds = "odds " if self.family == "binomial" else ""
            change = f"{odds}{sign}{number(relative, abs(relative))}%"
        return f"{target} {verb} with {term}", change


def table_by_group(fit: Fit, title: str, lines: Sequence[tuple[str, Array]], note: str) -> Section:
    """A table with a column for each group. Each of `lines` is a name and the groups' values."""
    rows = [
        [name, *(number(v, np.abs(values).max() / 10) for v in values)] for name, values in lines
    ]
    return Section(title, ["", *fit.titles], rows, [note])


def term_names(fit: Fit) -> list[str]:
    return list(cast(Design, fit.layout.design).names)


def target_name(fit: Fit) -> str:
    return fit.column_of(TARGET) or "the target"


def column_indices(option: str, value: object, schema: Schema, *extra_names: str) -> Array:
    """The sorted indices of the columns that an option names.

    `extra_names`, such as "intercept", are accepted too, and have the index -1.
    """
    names = schema.names
    indices = set[int]()
    for column in column_list(value):
        if isinstance(column, int | np.integer) and 0 <= column < len(names):
            column = names[column]
        check_choice(f"column in {option}", column, [*names, *extra_names])
        indices.add(-1 if column in extra_names else names.index(str(column)))
    return np.array(sorted(indices), np.intp)
