"""What the commands print and write."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import typer

from latentia.cli.guard import Messages
from latentia.cli.models import name_of
from latentia.data.files.formats import PARQUET
from latentia.data.files.meaning import is_text
from latentia.data.files.reader import Reading
from latentia.data.files.writing import TABLE_ENDINGS, check_writable, write_table, write_text
from latentia.data.types import Array
from latentia.estimators.factor_analysis import FactorAnalysis
from latentia.estimators.kmeans import KMeans
from latentia.estimators.likelihood import criteria
from latentia.report import factors
from latentia.report.groups import groups_of

_ATTRIBUTES = (
    *("weights_", "distributions_", "means_", "covariances_", "startprob_", "transmat_"),
    *("covariate_names_", "covariate_coef_", "covariate_intercept_"),
    *("term_names_", "coef_", "intercept_", "scale_"),
    *("components_", "noise_variance_", "mean_", "factor_correlation_"),
)


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[str | Path]) -> None:
    """Before any work: every path can be written, and none is an input or another output."""
    taken = {Path(path): "an input" for path in inputs if path != "-"}
    for flag, path in outputs.items():
        if path is None:
            continue
        if str(path) == "-":
            raise typer.BadParameter("it needs the name of a file", param_hint=flag)
        if flag == "--output" and path.suffix.lower() not in TABLE_ENDINGS:
            raise typer.BadParameter(
                "the ending must be .csv, .tsv, .csv.gz or .parquet", param_hint=flag
            )
        for other, use in taken.items():
            if path.resolve() == other.resolve() or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise ValueError(f"{flag} {path} would replace {use}; choose another path")
        check_writable(path)
        taken[path] = f"the file of {flag}"


def spread_out(reading: Reading, values: Any) -> Any:
    """One value for each row of the file, with none for its blank rows."""
    places = np.full(len(reading.cells.columns[0]), -1)
    places[reading.rows] = np.arange(len(reading.rows))
    values = pa.array(values) if isinstance(values, np.ndarray) else values
    return values.take(pa.array(places, mask=places < 0))


def as_written(reading: Reading, values: Any) -> Any:
    """Numbers as text, with the file's own decimal mark."""
    text = values.cast(pa.string())
    return (
        pc.replace_substring(text, ".", reading.decimal)
        if pa.types.is_floating(values.type)
        else text
    )


def write(
    reading: Reading,
    columns: list[Any],
    added: Mapping[str, Any],
    path: Path | None,
    messages: Messages,
) -> None:
    """The file's columns and then `added`, to `path` or to standard output."""
    is_parquet = path is not None and path.suffix.lower() in PARQUET
    headings = list(
        reading.cells.names if is_parquet or not reading.cells.headings else reading.cells.headings
    )
    columns, taken = list(columns), {name.casefold() for name in reading.cells.names}
    for name, values in added.items():
        free = next(
            new
            for new in (name, *(f"{name}_{i}" for i in range(2, len(taken) + 3)))
            if new not in taken
        )
        if free != name:
            messages.say(f'The table has a column "{name}" already, so the new one is "{free}".')
        values = spread_out(reading, values)
        headings.append(free)
        columns.append(values if is_parquet else as_written(reading, values))
    table = pa.table(columns, names=headings)
    separator = reading.cells.separator if reading.cells.separator in (";", "|") else ","
    if path is not None and (
        ".tsv" in path.suffixes or (path.suffix == ".txt" and reading.cells.separator == "\t")
    ):
        separator = "\t"
    if path is None:
        write_text(table, sys.stdout.buffer, "\t" if reading.cells.separator == "\t" else separator)
        return
    write_table(table, path, separator)
    formulas = (
        c for c in columns if is_text(c) and any(pc.any(pc.starts_with(c, s)).as_py() for s in "=@")
    )
    if not is_parquet and next(formulas, None) is not None:
        messages.warn(
            f"{path} has cells that start with = or @, like the input; a spreadsheet must open them as text"
        )


def as_data(fitted: Any) -> dict[str, Any]:
    """The fields of `--json` that a saved model holds."""
    found: dict[str, Any] = {
        "model": str(name_of(fitted)),
        "n_rows": fitted._notes.get("n_rows", fitted._weight),
        "columns": fitted_families(fitted),
        "ignored": fitted._notes.get("ignored", {}),
        "n_components": fitted._k,
    }
    if isinstance(fitted, KMeans):
        found |= {
            "inertia": fitted.inertia_,
            "bic": None,
            "weights": groups_of(fitted).shares,
            "centres": fitted.cluster_centers_,
        }
    else:
        scores = criteria(fitted.log_likelihood_, fitted.n_parameters_, fitted._weight)
        found |= {
            "log_likelihood": fitted.log_likelihood_,
            "bic": scores["bic"],
            "aic": scores["aic"],
        }
        found["weights"] = (
            factors.shares(fitted) if isinstance(fitted, FactorAnalysis) else fitted._shares
        )
        found |= {name[:-1]: getattr(fitted, name) for name in _ATTRIBUTES if hasattr(fitted, name)}
        found |= (
            {"covariance": fitted.covariance_type} if hasattr(fitted, "covariance_type") else {}
        )
    found |= {
        "n_parameters": fitted.n_parameters_,
        "status": str(fitted.status_),
        "n_iter": fitted.n_iter_,
    }
    return found | {"classes": fitted._classes, "search": fitted.search_}


def fitted_families(fitted: Any) -> dict[str, str]:
    if not hasattr(fitted, "_layout"):
        return dict.fromkeys(fitted._schema.names, "gaussian")
    target = fitted._notes.get("roles", {}).get("target")
    return dict(zip(fitted._schema.names, fitted._layout.families, strict=True)) | (
        {target: fitted.family} if target else {}
    )


def print_json(data: Mapping[str, Any]) -> None:
    print(json.dumps(_plain_data(data), allow_nan=False))


def _plain_data(value: Any) -> Any:
    value = value._asdict() if hasattr(value, "_asdict") else value
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, Mapping):
        return {key: _plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain_data(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def row_numbers(reading: Reading) -> Array:
    return reading.rows + 1
