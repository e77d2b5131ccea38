"""Reads a user's table and row arguments for a definition: to be fitted, or as new rows for a fit."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from latentia.data.batch import Batch, cached
from latentia.data.empty_rows import without_empty_rows, without_weightless
from latentia.data.encoder import Encoder, has_times, read_rows, read_units, times_of
from latentia.data.lags import lag_names, with_lags
from latentia.data.messages import CellError
from latentia.data.partitioned import row_sets
from latentia.data.partitioned.row_sets import (
    Rows,
    filtered,
    mean_weight,
    present_weight,
    rescaled,
)
from latentia.data.row_arguments import (
    CENSORED,
    LABELS,
    PREVIOUS,
    SEQUENCES,
    START,
    SURVEY_WEIGHTS,
    TARGET,
    TIME,
    WEIGHTS,
    Arguments,
    Call,
    named_columns,
)
from latentia.data.row_times import AS_THEY_LIE
from latentia.data.row_values import class_names, row_classes, row_measurements
from latentia.data.schema import Level, Schema
from latentia.data.table_input import Encode, TableInput, open_input
from latentia.data.tables import Table, has_time_index
from latentia.data.timeline import UNEVEN, Gaps, Timeline
from latentia.data.to_device import check_gpu_present
from latentia.data.types import Array, UserTable
from latentia.engine.thread_pool import Pool
from latentia.families import skew
from latentia.fitting.arguments import (
    check_has_target,
    checked_arguments,
    column_names,
    completed_arguments,
    to_remember,
)
from latentia.fitting.column_families import (
    AMOUNT,
    PREDICTOR,
    censorable_columns,
    families_of,
    in_known_order,
    learn_schema,
    refuse_identifiers,
    with_cofactor,
)
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Definition
from latentia.fitting.fit import Fit
from latentia.fitting.layout import Layout
from latentia.fitting.screening import refuse_numbered_identifiers
from latentia.models.abilities import Filters, require


def table_of(definition: Definition, X: UserTable) -> Table:
    table = Table(
        X,
        text=definition.takes_text,
        device=definition.takes_device,
        needs_columns=not definition.takes(TARGET),
    )
    if scipy.sparse.issparse(table.cells) and not definition.takes_sparse:
        raise TypeError(f"{definition.name} does not take sparse input; pass X.toarray()")
    return table


def input_of(definition: Definition, X: UserTable, arguments: Arguments) -> TableInput:
    return open_input(X, definition.row_arguments, arguments, partial(table_of, definition))


def _encoder(
    definition: Definition,
    schema: Schema,
    families: Sequence[str],
    classes: Sequence[Level] | None,
    *,
    is_after_fit: bool,
) -> Encoder:
    def check(rows: Batch, arguments: Arguments) -> None:
        if rows.labels is not None and rows.units.are_persons:
            _check_one_class_each(rows)
        definition.check_arguments(rows, arguments)

    def adopt(found: Timeline) -> Timeline:
        if found.spacing == UNEVEN:
            raise ValueError(
                f"the times are uneven, and the model was made for even steps; {AS_THEY_LIE}"
            )
        return definition.timeline_for(found, None)

    readers = {LABELS: partial(row_classes, k=definition.k, classes=classes)}
    if definition.takes(SEQUENCES):  # a row with no target is still a step
        readers[TARGET] = partial(row_measurements)
    return Encoder(
        schema,
        [replace(a, read=readers[a]) if a in readers else a for a in definition.row_arguments],
        definition.name,
        is_after_fit,
        {CENSORED.name: censorable_columns(schema, families)} if definition.takes(CENSORED) else {},
        check=check,
        derive=partial(with_lags, definition.lagged),
        adopt=adopt,
    )


def _check_one_class_each(rows: Batch) -> None:
    """Raise if two rows of one person have different known classes."""
    labels = np.asarray(rows.labels)
    person = rows.units.index
    known = np.full(rows.units.count, -1)
    np.maximum.at(known, person, labels)
    differs = (labels >= 0) & (labels != known[person])
    if differs.any():
        problem = "another row of its group has another class"
        raise CellError(LABELS.name, int(differs.argmax()), problem)


def read(
    definition: Definition,
    X: UserTable,
    arguments: Arguments,
    previous: Layout | None = None,
    *,
    is_refit: bool = False,
) -> Dataset:
    """Read a table that is to be fitted.

    For a warm start, `previous` is the layout of the earlier fit. If `is_refit`, the table may have other
    levels than that fit had.
    """
    if definition.gpu:
        check_gpu_present(definition.gpu)
    start = arguments.get(START.name)
    arguments = checked_arguments(definition, arguments, Call.FIT)
    check_has_target(definition, arguments, Call.FIT)
    if definition.takes(TIME) and TIME.name not in arguments and has_time_index(X):
        arguments = {**arguments, TIME.name: True}
    source = input_of(definition, X, arguments)
    is_warm = previous is not None
    timeline = previous.schema.timeline if previous else None
    if definition.takes(TIME) and timeline is None:
        timeline = _learn_timeline(definition, source, arguments, start)
    schema = (
        previous.schema
        if previous
        else _learn_schema(
            definition,
            source,
            {*named_columns(arguments), *definition.unused_columns(source.first)},
        )
    )
    if is_refit and schema.has_levels and not definition.needs_order:
        schema = _with_own_levels(definition, source, schema)
    if definition.needs_order and not is_warm:
        schema = in_known_order(schema)
    if definition.takes(TIME):
        schema = replace(
            schema.of_table.with_derived(lag_names(definition.lagged)), timeline=timeline
        )
    chosen = definition.chosen_families(source.first.names)
    families = families_of(schema, chosen, PREDICTOR if definition.takes(TARGET) else None)
    schema = with_cofactor(
        schema, families, definition.arcsinh_cofactor, is_density=definition.has_likelihood
    )
    known, declared = source.levels_of(LABELS.name) if LABELS.name in arguments else ([], [])
    classes = class_names(known, declared, LABELS.name, definition.k)
    encoder = _encoder(definition, schema, families, classes, is_after_fit=is_warm)

    def encode(table: Table, table_arguments: Arguments, offset: int) -> Batch:
        return encoder.encode(table, {**table_arguments, **({} if known else {LABELS.name: None})})

    all_rows, counted, weight = source.encode(encode, without_empty_rows)
    if schema.has_levels and not is_warm:
        # Levels that have an order are a scale, however many they are.
        refuse_identifiers(schema, families, {*chosen, *schema.ordered}, max(source.n_rows, weight))
    if SURVEY_WEIGHTS.name in arguments:
        factor = 1 / mean_weight(all_rows)
        all_rows, counted = rescaled(all_rows, factor), rescaled(counted, factor)
        weight = float(round(weight * factor))
    remembered = to_remember(definition, arguments)
    data = Dataset(schema, families, all_rows, counted, weight, classes, source, remembered)
    if previous:
        amounts = tuple(a for a in previous.inferred_amounts if schema.names[a] not in chosen)
        if is_refit:
            amounts = _still_amounts(definition, data, amounts)
    else:
        if definition.takes_text and schema.named:
            refuse_numbered_identifiers(schema, families, chosen, counted)
        pairs = zip(schema.names, families, strict=True)
        is_open = np.array([family == "gaussian" and name not in chosen for name, family in pairs])
        amounts = definition.infer_amounts(data, is_open, start)
    families = tuple(AMOUNT if a in amounts else family for a, family in enumerate(families))
    return replace(data, families=families, inferred_amounts=amounts)


def _still_amounts(
    definition: Definition, data: Dataset, amounts: tuple[int, ...]
) -> tuple[int, ...]:
    """Those of an earlier fit's amounts that have no more negative cells than a few refunds."""
    if not amounts:
        return amounts
    with Pool(definition.n_jobs) as pool:
        cells = data.scan(pool).sample(skew.SAMPLE_ROWS).X
    return tuple(a for a in amounts if np.mean(cells[:, a] < 0) <= skew.FEW_NEGATIVES)


def _learn_timeline(
    definition: Definition, source: TableInput, arguments: Arguments, start: object
) -> Timeline | None:
    """Learn how the rows lie in time, in one pass. With no times, only a start can ask for a timeline."""

    def gaps(table: Table, table_arguments: Arguments) -> Gaps:
        units = read_units(table, definition.row_arguments, table_arguments)
        times = times_of(table, units, table_arguments, None)
        assert times
        return times.summary

    if has_times(arguments):
        return definition.timeline_for(source.total(gaps, Gaps.merged).timeline(), start)
    timeline = definition.timeline_for(Timeline(), start)
    return timeline if timeline.spacing == UNEVEN else None


def _learn_schema(definition: Definition, source: TableInput, left_out: set[str]) -> Schema:
    """Learn the columns. Levels come from the rows that have weight, which may take a pass."""
    first = source.first
    may_be_empty = definition.takes(TARGET)
    if not definition.takes_text:
        return Schema.learn(first, left_out, may_be_empty=may_be_empty)
    chosen = definition.chosen_families(first.names)

    def learn(table: Table, arguments: Arguments) -> Schema:
        is_counted = _has_weight(definition, table, arguments)
        return learn_schema(table, chosen, left_out, is_counted, may_be_empty=may_be_empty)

    if first.n_rows < source.n_rows and not first.has_untyped_column:
        schema = learn(first, {})
        if not schema.has_levels:
            return schema
    return source.total(learn, Schema.merged).ordered_as(first)


def _with_own_levels(definition: Definition, source: TableInput, schema: Schema) -> Schema:
    """The schema with the levels that this table has in each of its categories."""
    positions = schema.of_table.locate(source.first, definition.name)
    categories = [a for a, column in zip(positions, schema.columns, strict=False) if column.levels]
    left_out = {name for a, name in enumerate(source.first.names) if a not in categories}

    def learn(table: Table, arguments: Arguments) -> Schema:
        return Schema.learn(
            table, left_out, lambda _: True, _has_weight(definition, table, arguments)
        )

    levels = dict(source.total(learn, Schema.merged).ordered_as(source.first).columns)
    columns = [
        column._replace(levels=levels.get(source.first.names[a]) or column.levels)
        for a, column in zip(positions, schema.columns, strict=False)
    ]
    return replace(schema, columns=(*columns, *schema.columns[len(columns) :]))


def _has_weight(definition: Definition, table: Table, arguments: Arguments) -> Array | None:
    """Which rows have a weight above zero, or None if all do."""
    for argument in (WEIGHTS, SURVEY_WEIGHTS):
        if argument.name in arguments:
            units = read_units(table, definition.row_arguments, arguments)
            weights = read_rows(argument, table, arguments[argument.name], units)
            return None if weights.all() else weights > 0
    return None


def starting_assignment(definition: Definition, data: Dataset) -> Rows:
    """The rows to which the user's `start` gives a group, with those groups as labels."""
    k = definition.k
    assert data.source
    classes = data.source.classes_of(START.name, k)
    if classes and data.classes and set(classes) == set(data.classes):
        classes = data.classes
    start = replace(
        START, read=partial(row_classes, k=k, classes=classes), is_encoded=True, field="labels"
    )
    others = [argument for argument in definition.row_arguments if argument not in (START, LABELS)]
    encoder = replace(
        _encoder(definition, data.schema, data.families, None, is_after_fit=False),
        declared=[*others, start],
        check=None,
    )

    def assigned(rows: Batch) -> Batch:
        is_usable = (np.asarray(rows.labels) >= 0) & (rows.weights > 0)
        return rows if is_usable.all() else rows[is_usable]

    rows = data.source.encode(_ignoring_offset(encoder.encode), assigned).counted
    if isinstance(rows, Batch):
        groups = np.asarray(rows.labels)
    else:
        groups = np.concatenate(rows.partitions.map(lambda b: np.unique(b.labels)).run())
    n_groups = len(np.unique(groups))
    if n_groups < k:
        raise ValueError(f"start has {n_groups} groups, but {definition.size_option} is {k}")
    return (
        rows if SURVEY_WEIGHTS.name not in data.arguments else rescaled(rows, 1 / mean_weight(rows))
    )


def _ignoring_offset(encode: Callable[[Table, Arguments], Batch]) -> Encode:
    return lambda table, arguments, _: encode(table, arguments)


class Readings:
    """One table, read once for all the definitions that read it alike."""

    is_sample = False

    def __init__(self, X: UserTable, arguments: Arguments) -> None:
        self.X = X
        self.arguments = arguments
        self._datasets: dict[Hashable, Dataset] = {}

    def of(self, definition: Definition) -> Dataset:
        options = repr([definition.options[name] for name in definition.reading_options])
        key = options, None if self.arguments.get(LABELS.name) is None else definition.k
        if key not in self._datasets:
            self._datasets[key] = read(definition, self.X, self.arguments)
        return self._datasets[key]

    def sampled(self, size: int) -> "Readings":
        """The readings of a sample of the rows. They have the whole table's columns, levels and families."""
        return _SampledReadings(self, size)

    def count_classes(self) -> int:
        """The number of known classes in the labels, or 0 if there are none."""
        labels = self.arguments.get(LABELS.name)
        if labels is None:
            return 0
        source = open_input(self.X, (), {LABELS.name: labels}, partial(Table, text=True))
        return len(source.levels_of(LABELS.name)[0])


class _SampledReadings(Readings):
    is_sample = True

    def __init__(self, whole: Readings, size: int) -> None:
        super().__init__(whole.X, whole.arguments)
        self._whole, self._size = whole, size

    def of(self, definition: Definition) -> Dataset:
        data = self._whole.of(definition)
        if id(data) not in self._datasets:
            rows = row_sets.sample(data.counted, self._size)
            self._datasets[id(data)] = replace(
                data, all_rows=rows, counted=rows, weight=present_weight(rows)
            )
        return self._datasets[id(data)]


def arguments_for(fit: Fit, X: UserTable, arguments: Arguments, call: Call) -> Arguments:
    """The checked arguments of a call on a fit, with the columns that the fit named."""
    timeline = fit.layout.schema.timeline
    if timeline and arguments.get(TIME.name) is None:
        column = fit.column_of(TIME)
        if has_time_index(X) and (column is None or column not in column_names(X)):
            arguments = {**arguments, TIME.name: True}
        elif timeline.spacing == UNEVEN and timeline.kind and TIME.name not in fit.arguments:
            raise ValueError(
                "the fit had uneven dates as its index, and this answer depends on them; pass time= for "
                "these rows, or time=False if they are even steps in their order"
            )
    if fit.definition.lagged:
        if arguments.get(PREVIOUS.name) is not None:
            raise ValueError(
                "previous= lacks the targets that lags need; pass the earlier rows too"
            )
        # Every answer then depends on the targets, as a comparison of predictions with them does.
        call = call if call in TARGET.needed_by else Call.R_SQUARED
    return completed_arguments(fit.definition, fit.arguments, X, arguments, call)


def encode_new(fit: Fit, table: Table, arguments: Arguments) -> Batch:
    """Encode a table in the fitted columns. `arguments` come from `arguments_for`."""
    layout = fit.layout

    def make_encoder(fit: Fit) -> Encoder:
        classes = [*(fit.codes or fit.classes or ())] or None
        return _encoder(fit.definition, layout.schema, layout.families, classes, is_after_fit=True)

    rows = cached(fit, "encoder", make_encoder).encode(table, arguments)
    fit.definition.check_rows(layout, rows)
    if PREVIOUS.name in rows.per_row:
        require(fit.model, Filters).check_beliefs(rows.units.first(rows.per_row[PREVIOUS.name]))
    return rows


def new_rows(fit: Fit, X: UserTable, arguments: Arguments, call: Call = Call.POSTERIOR) -> Batch:
    """Every row of a table that is in memory, in the fitted columns and in the table's order."""
    return encode_new(fit, table_of(fit.definition, X), arguments_for(fit, X, arguments, call))


def counted_rows(
    fit: Fit,
    X: UserTable,
    arguments: Arguments,
    call: Call = Call.TOTAL,
    keep: Callable[[Batch], Batch] = without_weightless,
) -> Rows:
    """The rows that have weight, from a table of any kind, in the order that models need."""
    arguments = arguments_for(fit, X, arguments, call)
    source = input_of(fit.definition, X, arguments)
    rows = source.encode(_ignoring_offset(partial(encode_new, fit)), keep).counted
    return rescaled(rows, 1 / mean_weight(rows)) if SURVEY_WEIGHTS.name in arguments else rows


def has_survey_weights(fit: Fit, X: UserTable, arguments: Arguments) -> bool:
    return SURVEY_WEIGHTS.name in arguments_for(fit, X, arguments, Call.ERRORS)


def dataset_of(fit: Fit, rows: Rows) -> Dataset:
    """A dataset of rows that are in the fitted columns, so that they can be fitted again."""
    layout = fit.layout
    return Dataset(
        layout.schema,
        layout.families,
        rows,
        filtered(rows, without_empty_rows),
        present_weight(rows),
        inferred_amounts=layout.inferred_amounts,
    )


def accepted(fit: Fit, arguments: Arguments, call: Call) -> Arguments:
    """Those of a fit's own arguments that mean something to a later call."""
    declared = fit.definition.row_arguments
    return {
        a.name: arguments[a.name] for a in declared if a.name in arguments and call in a.accepted_by
    }
