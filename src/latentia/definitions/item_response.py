"""The definition of `ItemResponse`, in which one latent trait explains binary or ordered answers."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from latentia.data.checks import checked_array
from latentia.data.formatting import count, listed
from latentia.data.messages import check_choice, quoted
from latentia.data.partitioned import row_sets
from latentia.data.schema import Column, Schema, level_key
from latentia.data.types import Array, Params
from latentia.engine.result import Result
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Attribute, Axis, Range
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Attributes, Grid, Problem, UserStart
from latentia.fitting.description import Description, Figure, Section
from latentia.fitting.fit import Fit
from latentia.fitting.flags import Flag
from latentia.fitting.from_parameters import NAMES, column_names, length_along
from latentia.fitting.layout import Layout
from latentia.fitting.prior_option import LikelihoodDefinition
from latentia.models import items
from latentia.models.abilities import Fittable
from latentia.models.items import ItemModel

_ATTRIBUTES = {
    "slopes_": Attribute("slope", Range.FREE, (Axis.COLUMN,), can_fix=True, is_effect=True),
    "intercepts_": Attribute("log odds at zero", Range.FREE, (Axis.INNER,), can_fix=True),
}
_MAX_LEVELS = 20
_MAX_ITEMS_SHOWN = 100
_MAX_ORDERS_SHOWN = 5
_FLAT_SLOPE = 0.05  # below this slope, an item's difficulty means nothing
_WEAK_SHARE = 0.5  # of the median slope; with less, a column on another scale may be no item
_SAMPLE_ROWS = 4096
_REVERSED_SLOPE = -0.3  # below this slope, a warning says that an item's scale may be reversed


@dataclass(frozen=True, kw_only=True, eq=False)
class ItemResponseDefinition(LikelihoodDefinition):
    name, command, noun = "ItemResponse", "items", "trait"
    default_max_size = 1
    takes_text = True
    only_family = "categorical"
    needs_order = True
    flags = (
        Flag("equal-slopes", "equal_slopes", "For items: one slope for all, as in Rasch's model."),
        Flag(
            "free-slopes",
            "equal_slopes",
            "For items: a slope for each, whatever BIC prefers.",
            switches_to=False,
        ),
    )
    extra_attributes = ("levels_",)
    degenerate_message = (
        "an item's slope has no finite best value; it may repeat another item, or the "
        "persons are too few"
    )

    n_components: int = 1
    equal_slopes: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("solver for items", self.solver, ("auto", "plain", "squarem"))
        if self.k != 1:
            raise ValueError("ItemResponse has one trait, so n_components must be 1")

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        return _ATTRIBUTES

    def axis_names(self, layout: Layout) -> Mapping[Axis, Sequence[str]]:
        return {
            Axis.INNER: [
                f"{name} >= {level_key(level)}"
                for name, levels in layout.schema.columns
                for level in (levels or ())[1:]
            ]
        }

    def transform_names(self, layout: Layout) -> list[str]:
        return ["trait", "trait_error"]

    def chosen_families(self, names: list[str]) -> Mapping[str, str]:
        return dict.fromkeys(names, "categorical")

    def learn_layout(self, data: Dataset, pool: Pool) -> Layout:
        layout = super().learn_layout(data, pool)
        for name, levels in ((name, levels or ()) for name, levels in data.schema.columns):
            if len(levels) < 2:
                raise ValueError(
                    f'everyone answers "{name}" alike, so it says nothing of the trait; leave it out'
                )
            if len(levels) > _MAX_LEVELS:
                raise ValueError(
                    f'column "{name}" has {len(levels):,} values, and the limit for an item is {_MAX_LEVELS}'
                )

        return layout

    def model(self, layout: Layout) -> ItemModel:
        n_levels = np.array([len(levels or ()) for _, levels in layout.schema.columns])
        if n_levels.min() < 2:
            raise ValueError("each item needs two levels or more")
        is_held = "slopes_" in self.held, "intercepts_" in self.held
        return ItemModel(
            n_levels, layout.prior, equal_slopes=bool(self.equal_slopes), is_held=is_held
        )

    def build_problem(
        self, data: Dataset, layout: Layout, given: UserStart, pool: Pool
    ) -> Problem | None:
        if len(given.values) != 1:
            return None
        model = self.model(layout)
        lengths = {"slopes_": model.d, "intercepts_": len(model.step_items)}
        model.given = {
            name[:-1]: checked_array(name, value, (lengths[name],))
            for name, value in given.values.items()
        }
        return Problem(model, layout)

    def export(self, layout: Layout, model: Fittable, params: Params) -> Attributes:
        """Export the parameters, with the trait's sign chosen so that free slopes sum to 0 or more."""
        is_flipped = params.slopes.sum() < 0 and "slopes_" not in {*self.held, *self.held_entries}
        return {
            "slopes_": -params.slopes if is_flipped else params.slopes,
            "intercepts_": params.intercepts,
        }

    def restore(self, layout: Layout, attributes: Attributes) -> tuple[ItemModel, Params]:
        model = self.model(layout)
        return model, model.checked(
            items.Params(*(np.asarray(attributes[name], np.float64) for name in _ATTRIBUTES))
        )

    def derived(self, fit: Fit) -> Mapping[str, Callable[[], object]]:
        return {
            "levels_": lambda: dict(fit.layout.schema.columns),
            "difficulties_": lambda: _difficulties(fit),
        }

    def degeneracy_reason(self, data: Dataset, problem: Problem, result: Result[Params]) -> str:
        if problem.layout.pattern_capacity() < problem.model.n_parameters:
            return "the model is not identified: the items are too few for their parameters"
        if (
            self.equal_slopes
            and abs(result.params.slopes[0]) < _FLAT_SLOPE
            and "slopes_" not in self.held
        ):
            return (
                "the items' common slope is 0, so they measure no trait; "
                "recode any reversed items, or free the slopes"
            )
        return ""

    def warnings(self, data: Dataset, problem: Problem, result: Result[Params]) -> Iterator[str]:
        slopes = self.export(problem.layout, problem.model, result.params)["slopes_"]
        if self.equal_slopes:  # one slope for all hides the items that go the other way
            rng = np.random.default_rng(0)
            free = replace(self, equal_slopes=False).model(problem.layout)
            slopes = free.initialize(row_sets.sample(data.counted, _SAMPLE_ROWS, rng), rng).slopes
            slopes = slopes * np.copysign(1, slopes.sum())
        scales = [levels for _, levels in data.schema.columns]
        usual, n_usual = Counter(scales).most_common(1)[0]
        is_weak = np.abs(slopes) < _WEAK_SHARE * np.median(np.abs(slopes))
        strangers = [
            name
            for name, scale, weak in zip(data.schema.names, scales, is_weak, strict=True)
            if weak and scale != usual
        ]
        if strangers and 2 * n_usual > len(scales):
            yield (
                f"{quoted(strangers)}: the answers have another scale than most items, and say little of "
                "the trait; leave out any column that is not an item"
            )
        if reversed_items := [
            name
            for name, slope in zip(data.schema.names, slopes, strict=True)
            if slope < _REVERSED_SLOPE
        ]:
            yield f"{quoted(reversed_items)}: higher answers go with a lower trait; the scale may be reversed"

    def grid(self, layout: Layout) -> Grid:
        return {"equal_slopes": [False, True]}

    def implied_layout(self, given: Attributes) -> Layout:
        """Infer the layout from the attributes of a model that has no table.

        Without `levels_`, all the items have the same number of levels, numbered from 0.
        """
        d, n_steps = (length_along(given, (name,), 0, 1) for name in _ATTRIBUTES)
        levels = given.get("levels_", {})
        names = column_names({NAMES: [*levels]} if levels and NAMES not in given else given, d)
        columns = tuple(
            Column(name, tuple(levels.get(name, range(n_steps // d + 1)))) for name in names
        )
        return Layout.neutral(
            Schema(columns, NAMES in given or names != column_names({}, d)), ("categorical",) * d
        )

    def describe(self, fit: Fit, errors: Attributes | None = None) -> Description:
        model = cast(ItemModel, fit.model)
        names = fit.layout.schema.names
        kind = (
            "Graded response"
            if model.sizes.max() > 2
            else "One-parameter logistic"
            if self.equal_slopes
            else "Two-parameter logistic"
        )
        slopes = fit.array("slopes_")
        difficulties_by_item = np.split(_difficulties(fit), (model.sizes - 1).cumsum()[:-1])
        rows = [
            [
                name,
                f"{slope:z.2f}",
                ", ".join(f"{step:z.2f}" for step in difficulties)
                if abs(slope) > _FLAT_SLOPE
                else "-",
            ]
            for name, slope, difficulties in zip(
                names[:_MAX_ITEMS_SHOWN], slopes, difficulties_by_item, strict=False
            )
        ]
        notes = [
            (
                "The trait has mean 0 and standard deviation 1. A steeper item tells more of it. At a "
                "difficulty, half of the persons answer above that step."
            )
        ]
        orders = dict.fromkeys(
            levels
            for _, levels in fit.layout.schema.columns
            if levels and isinstance(levels[0], str)
        )
        if orders:
            shown = "; ".join(
                " < ".join(map(str, levels)) for levels in list(orders)[:_MAX_ORDERS_SHOWN]
            )
            more = "; and more" if len(orders) > _MAX_ORDERS_SHOWN else ""
            notes.append(f"From low to high, the answers are: {shown}{more}.")
        if len(names) > _MAX_ITEMS_SHOWN:
            notes.append(f"These are the first {_MAX_ITEMS_SHOWN} of {len(names):,} items.")
        steepest_note = (
            ""
            if self.equal_slopes
            else f" It shows most in {listed([names[a] for a in np.argsort(-np.abs(slopes))[:3]])}."
        )
        return Description(
            f"{kind} model",
            f"One hidden trait lies behind the answers to {count(len(names), 'item')}.{steepest_note}",
            tables=[Section("Items", ["", "slope", "difficulty"], rows, notes)],
            figures=[Figure.CURVES],
            sheets={
                "Items": {
                    "step": self.axis_names(fit.layout)[Axis.INNER],
                    "slope": slopes[model.step_items],
                    "difficulty": _difficulties(fit),
                }
            },
            fields={"equal_slopes": bool(self.equal_slopes)},
        )


def _difficulties(fit: Fit) -> Array:
    """For each step of each item, the trait at which half of the persons answer above it.

    It is NaN for an item that has next to no slope.
    """
    slopes = fit.array("slopes_")[cast(ItemModel, fit.model).step_items]
    return np.asarray(
        -fit.array("intercepts_") / np.where(np.abs(slopes) > _FLAT_SLOPE, slopes, np.nan)
    )
