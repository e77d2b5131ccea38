"""From a user's table and per-row arguments to rows, whether it is in memory or in parts."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from numbers import Real

import numpy as np
import scipy

from latentia.data.batch import GROUPS, Batch, batch_of, together, with_arrays
from latentia.data.empty_rows import UNSEEN, without_empty_rows, without_weightless
from latentia.data.messages import quoted
from latentia.data.partitioned.aligned import AlignedPartitions, as_source
from latentia.data.partitioned.row_sets import (
    PartitionedRows,
    Rows,
    mean_weight,
    rescaled,
    weight_of,
)
from latentia.data.row_arguments import (
    CENSORED,
    censoring,
    named_columns,
    per_row,
    row_classes,
    row_keys,
    row_numbers,
    row_weights,
    spread,
)
from latentia.data.schema import Level, Schema, distinct_levels, level_key
from latentia.data.sequences import (
    check_one_class,
    first_rows,
    group_codes,
    sequence_heads,
    sequence_weights,
)
from latentia.data.tables import Table
from latentia.data.to_device import check_gpu_present
from latentia.data.types import Array, UserTable, is_partitioned
from latentia.fitting.column_families import (
    PREDICTOR,
    censored_cells,
    families_of,
    learn_schema,
    refuse_identifiers,
    with_cofactor,
)
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Definition
from latentia.fitting.fit import Fit
from latentia.fitting.options import CLUSTER, SURVEY, WEIGHTED, Arguments, Role

_OF_UNITS = Role.SEQUENCE, Role.GROUP
# To score a row; its label would give its group away.
_NEEDED = *_OF_UNITS, Role.TARGET, Role.GIVEN, Role.CENSORED


def is_assignment(start: object) -> bool:
    return start is not None and not isinstance(start, Mapping)


def table_of(definition: Definition, X: UserTable, *, part: bool = False) -> Table:
    table = Table(X, text=definition.takes_text, device=definition.takes_device, part=part)
    if scipy.sparse.issparse(table.cells) and not definition.takes_sparse:
        raise TypeError(f"{definition.name} does not take sparse input; pass X.toarray()")
    return table


def pieces_of(definition: Definition, X: UserTable, arguments: Arguments) -> AlignedPartitions:
    is_sequential = definition.has_units(arguments)
    pieces = AlignedPartitions(
        as_source(X), spread(arguments), is_sequential=is_sequential, is_kept=True
    )
    pieces.drop_empty()
    return pieces


def _check_arguments(definition: Definition, arguments: Arguments) -> None:
    known = {"y", "labels", "start", CLUSTER, *(declared.name for declared in definition.per_row)}
    known |= {"lengths"} if any(map(definition.argument, _OF_UNITS)) else set()
    if strange := {name.partition(" ")[0] for name in arguments} - known:
        raise TypeError(f"{definition.name} got an unexpected keyword argument {quoted(strange)}")
    if arguments.get("labels") is not None and not definition.argument(Role.LABEL):
        raise ValueError(f"{definition.noun}s are not classes, so there are no labels")


def _arrays(
    definition: Definition, table: Table, arguments: Arguments, *, needs_target: bool = True
) -> dict[str, Array]:
    """The rows' weights, and whatever else the definition declares for each row but labels."""
    _check_arguments(definition, arguments)
    given = [own.name for own in WEIGHTED if arguments.get(own.name) is not None]
    if len(given) > 1:
        raise ValueError("pass sample_weight or survey_weight, not both")
    weights = arguments[given[0]] if given else None
    names = {}
    if sequence := definition.argument(Role.SEQUENCE):
        y = None if definition.argument(Role.TARGET) else arguments.get("y")
        if y is not None and np.shape(np.asarray(y))[:1] != (table.n_rows,):
            raise ValueError(
                "the second argument is y, which is not used; pass lengths= or sequences= by name"
            )
        heads = sequence_heads(table, arguments.get("lengths"), arguments.get(sequence.name))
        arrays = {"heads": heads, "weights": sequence_weights(table, weights, heads)}
    elif definition.has_units(arguments) or arguments.get("lengths") is not None:
        codes = group_codes(table, arguments.get("lengths"), arguments.get("groups"))
        arrays = {"heads": (heads := first_rows(codes)), GROUPS: codes}
        arrays["weights"] = sequence_weights(table, weights, heads, codes)
    else:
        arrays = {"weights": row_weights(table, weights, *given)}
    if (ids := arguments.get(CLUSTER)) is not None:
        arrays[CLUSTER] = row_keys(table, ids, CLUSTER)
    for name, role, _, _, default, _ in definition.per_row:
        if role is Role.GIVEN or (role is Role.TARGET and needs_target):
            if (values := arguments.get(name)) is not None:
                names[name] = values if isinstance(values, str) else name
            elif default is None:
                raise ValueError(
                    f"{definition.name} requires {name} to be passed, but the target {name} is None"
                )
            values = default if values is None else values
            values = np.full(table.n_rows, values) if isinstance(values, Real) else values
            arrays[name] = row_numbers(table, values, name)
    definition.check_per_row(arrays, names)
    return arrays


def _encode(
    definition: Definition,
    table: Table,
    schema: Schema,
    classes: list[Level] | None,
    arguments: Arguments,
    *,
    warn: bool = False,
    needs_target: bool = True,
) -> Batch:
    arrays = _arrays(definition, table, arguments, needs_target=needs_target)
    if (labels := arguments.get("labels")) is not None:
        arrays["labels"] = row_classes(table, labels, "labels", definition.k, classes)[0]
    if warn and schema.has_levels:
        arrays[UNSEEN] = np.zeros(table.n_rows)
    cells = schema.encode(table, definition.name, warn=warn, n_unseen=arrays.get(UNSEEN))
    return _rows(definition, table, schema, arguments, cells, arrays)


def _rows(
    definition: Definition,
    table: Table,
    schema: Schema,
    arguments: Arguments,
    cells: Array,
    arrays: dict[str, Array],
) -> Batch:
    if GROUPS in arrays and "labels" in arrays:
        check_one_class(arrays["labels"], arrays[GROUPS])
    if masks := censoring(arguments):
        arrays |= {
            CENSORED: censored_cells(table, schema, _families(definition, table, schema), masks)
        }
    return batch_of(cells, **arrays)


def _learn(definition: Definition, table: Table, leave_out: set[str], weights: Array) -> Schema:
    if not definition.takes_text:
        return Schema.learn(table, leave_out)
    return learn_schema(table, definition.chosen_families(table.names), leave_out, weights)


def _families(definition: Definition, table: Table, schema: Schema) -> tuple[str, ...]:
    """In a model with a target, every column is a predictor."""
    otherwise = PREDICTOR if definition.argument(Role.TARGET) else None
    return families_of(schema, definition.chosen_families(table.names), otherwise)


def _check_levels(
    definition: Definition, table: Table, schema: Schema, families: tuple[str, ...], n_rows: float
) -> None:
    """Levels that have an order are a scale, however many they are."""
    ordered = [name for name, levels in schema.columns if levels and table.ordered_levels(name)]
    refuse_identifiers(
        schema, families, {*definition.chosen_families(table.names), *ordered}, n_rows
    )


def _roles(definition: Definition, arguments: Arguments) -> dict[str, str]:
    """The columns that were named for per-row arguments, by flag."""
    flags = {own.name: own.flag for own in definition.per_row}
    flags |= {name: name for name in censoring(arguments)}
    return {
        flag: name for key, flag in flags.items() if isinstance(name := arguments.get(key), str)
    }


def remembered(fit: Fit, X: UserTable, arguments: Arguments, roles: Collection[Role]) -> Arguments:
    """With the columns that the fit named for these roles, if the table has them and the call has none."""
    arguments = spread(arguments)
    if not fit.notes.roles:
        return arguments
    given = {name for name, value in arguments.items() if value is not None}
    named = {
        own.name: fit.notes.roles[own.flag]
        for own in fit.definition.per_row
        if own.role in roles
        and own.flag in fit.notes.roles
        and own.name not in given
        and (Role.TARGET in roles or not own.bounds_target)
        and not (own.role in _OF_UNITS and "lengths" in given)
        and not (own in WEIGHTED and any(other.name in given for other in WEIGHTED))
    }
    if Role.CENSORED in roles and not censoring(arguments):
        named |= censoring(fit.notes.roles)
    if not named:
        return arguments
    table = (
        as_source(X).partitions.only([0]).run()[0]
        if is_partitioned(X) and not hasattr(X, "columns")
        else X
    )
    names = {
        *(table.column_names if hasattr(table, "column_names") else getattr(table, "columns", ()))
    }
    return {**arguments, **{key: name for key, name in named.items() if name in names}}


def read(
    definition: Definition, X: UserTable, arguments: Arguments, schema: Schema | None = None
) -> Dataset:
    """A table to fit. `schema` is that of the fit before a warm one."""
    if definition.gpu:
        check_gpu_present(definition.gpu)
    data = (_read_in_parts if is_partitioned(X) else _read_whole)(
        definition, X, spread(arguments), schema
    )
    if arguments.get(SURVEY.name) is None:
        return data
    factor = 1 / mean_weight(data.all_rows)
    everything, counted = (rescaled(rows, factor) for rows in (data.all_rows, data.counted))
    return replace(
        data, all_rows=everything, counted=counted, weight=float(round(data.weight * factor))
    )


def _read_whole(
    definition: Definition, X: UserTable, arguments: Arguments, schema: Schema | None
) -> Dataset:
    table = table_of(definition, X)
    classes = None
    is_warm = schema is not None
    arrays = _arrays(definition, table, arguments)
    schema = schema or _learn(
        definition, table, named_columns(*arguments.values()), arrays["weights"]
    )
    schema = with_cofactor(
        schema, _families(definition, table, schema), definition.arcsinh_cofactor
    )
    if (labels := arguments.get("labels")) is not None:
        codes, classes = row_classes(table, labels, "labels", definition.k)
        arrays |= {"labels": codes} if codes.max() >= 0 else {}
    cells = schema.encode(table, definition.name, warn=is_warm)
    rows = _rows(definition, table, schema, arguments, cells, arrays)
    families = _families(definition, table, schema)
    weight = rows.weights.sum()
    if schema.has_levels and not is_warm:
        _check_levels(definition, table, schema, families, max(table.n_rows, weight))
    return Dataset(
        schema,
        families,
        rows,
        without_empty_rows(together(rows)),
        float(weight),
        classes,
        table.backend,
        table,
        _roles(definition, arguments),
    )


def _read_in_parts(
    definition: Definition, X: UserTable, arguments: Arguments, known: Schema | None
) -> Dataset:
    def learn(native: UserTable, **own: object) -> Schema:
        table = table_of(definition, native, part=True)
        return _learn(definition, table, leave_out, _arrays(definition, table, own)["weights"])

    arguments = {
        **arguments,
        "start": start if is_assignment(start := arguments.get("start")) else None,
    }
    pieces = pieces_of(definition, X, arguments)
    leave_out = named_columns(*arguments.values())
    first = table_of(definition, pieces.first_rows())
    schema = known or _learn(definition, first, leave_out, np.ones(first.n_rows))
    if not known and (
        first.has_untyped_column or any(c.levels is not None for c in schema.columns)
    ):
        schema = pieces.map(learn).total(Schema.merged).ordered_as(first)
    schema = with_cofactor(
        schema, _families(definition, first, schema), definition.arcsinh_cofactor
    )
    has_labels, classes = False, None
    if arguments.get("labels") is not None:
        has_labels, classes = pieces.classes("labels", definition.k)

    def encode(native: UserTable, **own: object) -> Batch:
        table = table_of(definition, native, part=True)
        own = own if has_labels else own | {"labels": None}
        return _encode(definition, table, schema, classes, own, warn=known is not None)

    parts = pieces.map(encode)
    kept = parts.map(lambda rows: (without_empty_rows(rows), float(rows.weights.sum()))).kept()
    counted = PartitionedRows.of(kept.map(lambda pair: pair[0]))
    weight = sum(kept.map(lambda pair: pair[1]).run())
    everything = PartitionedRows(parts, np.asarray(pieces.sizes), weight, counted.head)
    families = _families(definition, first, schema)
    if not known:
        _check_levels(definition, first, schema, families, max(everything.sizes.sum(), weight))
    return Dataset(
        schema,
        families,
        everything,
        counted,
        weight,
        classes,
        first.backend,
        pieces,
        _roles(definition, arguments),
    )


class Readings:
    """One table, read once for all the definitions that read it alike."""

    def __init__(self, X: UserTable, arguments: Arguments) -> None:
        self.X, self.arguments = X, arguments
        self._datasets: dict[Hashable, Dataset] = {}

    def of(self, definition: Definition) -> Dataset:
        options = repr([definition.options[name] for name in definition.reading_options])
        key = options, None if self.arguments.get("labels") is None else definition.k
        if key not in self._datasets:
            self._datasets[key] = read(definition, self.X, self.arguments)
        return self._datasets[key]

    def count_classes(self) -> int:
        def classes(native: UserTable, labels: object) -> set[str]:
            return set(
                map(level_key, distinct_levels(per_row(Table(native, text=True), labels, "labels")))
            )

        if (labels := self.arguments.get("labels")) is None:
            return 0
        if not is_partitioned(self.X):
            return len(classes(self.X, labels) - {"-1"})
        pieces = AlignedPartitions(as_source(self.X), {"labels": labels}, is_sequential=False)
        pieces.drop_empty()
        return len(pieces.map(classes).total(set.union) - {"-1"})


def new_rows(
    fit: Fit, X: UserTable, arguments: Arguments, *, part: bool = False, needs_target: bool = True
) -> Batch:
    """A table in memory, in the fitted columns."""
    definition, layout = fit.definition, fit.layout
    arguments = remembered(fit, X, arguments, _NEEDED if needs_target else [*_OF_UNITS, Role.GIVEN])
    table = table_of(definition, X, part=part)
    classes = [*(fit.codes or fit.classes or ())] or None
    rows = _encode(
        definition,
        table,
        layout.schema,
        classes,
        arguments,
        warn=True,
        needs_target=needs_target,
    )
    definition.check_rows(layout, rows)
    return rows


def counted_rows(fit: Fit, X: UserTable, arguments: Arguments) -> Rows:
    """The same from any table, without the rows that have no weight."""
    arguments = remembered(fit, X, arguments, [*_NEEDED, Role.WEIGHT])
    rows: Rows
    if is_partitioned(X):
        parts = pieces_of(fit.definition, X, arguments).map(
            lambda native, **own: new_rows(fit, native, own, part=True)
        )
        rows = PartitionedRows.of(parts.map(without_weightless).kept())
    else:
        rows = without_weightless(together(new_rows(fit, X, arguments)))
    return rows if arguments.get(SURVEY.name) is None else rescaled(rows, 1 / mean_weight(rows))


def has_survey_weights(fit: Fit, X: UserTable, arguments: Arguments) -> bool:
    """Whether the rows have sampling weights."""
    return remembered(fit, X, arguments, [Role.WEIGHT]).get(SURVEY.name) is not None


def dataset_of(fit: Fit, rows: Rows) -> Dataset:
    """Rows in the fitted columns, to be fitted again."""
    if isinstance(rows, Batch):
        counted: Rows = without_empty_rows(rows)
    else:
        counted = PartitionedRows.of(rows.partitions.map(without_empty_rows).kept())
    return Dataset(fit.layout.schema, fit.layout.families, rows, counted, weight_of(rows))


def starting_assignment(definition: Definition, data: Dataset, start: object) -> Rows:
    """The rows that a starting partition places, with their groups as labels."""
    k, schema, source = definition.k, data.schema, data.source
    assert source is not None
    names = (
        row_classes(source, start, "start", k)
        if isinstance(source, Table)
        else source.classes("start", k)
    )[1]
    names = data.classes if names and data.classes and set(names) == set(data.classes) else names

    def place(rows: Batch) -> Batch:
        usable = (np.asarray(rows.labels) >= 0) & (rows.weights > 0)
        return rows if usable.all() else rows[usable]

    def place_piece(native: UserTable, **own: object) -> Batch:
        table = table_of(definition, native, part=True)
        return place(_encode(definition, table, schema, names, own | {"labels": own["start"]}))

    placed: Rows
    if isinstance(source, Table):
        assert isinstance(data.all_rows, Batch)
        labels = row_classes(source, start, "start", k, names)[0]
        placed = place(together(with_arrays(data.all_rows, labels=labels)))
        groups = np.asarray(placed.labels)
    else:
        placed = PartitionedRows.of(source.map(place_piece))
        groups = np.concatenate(placed.partitions.map(lambda rows: np.unique(rows.labels)).run())
    if (found := len(np.unique(groups))) < k:
        raise ValueError(f"start has {found} groups, but {definition.size_option} is {k}")
    return placed
