"""Runs `latentia forecast`: the steps after each sequence, as a table with times and intervals."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.cli.errors import Messages
from latentia.cli.models import for_each_row, rounded
from latentia.cli.output import Output
from latentia.cli.overwrite_checks import check_replaceable, has_header
from latentia.cli.saved_model import Job, matched_chunks, open_job
from latentia.data.row_arguments import SEQUENCES, TARGET
from latentia.engine.abilities import has
from latentia.fitting import forecasting
from latentia.models.abilities import Forecasts, HasPosterior


def forecast(job: Job, messages: Messages, steps: int, level: float) -> None:
    fit, source, _ = open_job(job)
    if not has(fit.model, Forecasts):
        raise ValueError(
            f"a {fit.definition.command} is no model of a series, so it has no forecast"
        )
    with Output(job.output, source, messages) as output:
        for i, chunk in enumerate(matched_chunks(fit, source, job, messages)):
            if fit.definition.takes(TARGET) and TARGET.name not in chunk.per_row:
                raise ValueError(
                    "a forecast needs the targets so far; name their column with --target"
                )
            ahead = forecasting.forecast(
                fit, chunk.table, for_each_row(fit, chunk.per_row), steps, level
            )
            columns = {}
            if sequence := chunk.per_row.get(SEQUENCES.name):
                ids = pc.unique(chunk.table[sequence])
                columns[str(sequence)] = ids.take(np.arange(len(ids)).repeat(steps))
            parts = chunk.all_rows.time
            time = "step" if not ahead.is_timed else parts[-1] if len(parts) < 3 else "date"
            columns[time] = ahead.times
            values, lower, upper = ahead.tables("pyarrow")
            for name, levels in ahead.schema.columns:
                if levels:
                    columns[name] = values[name]
                    continue
                for suffix, table in (("", values), ("_lower", lower), ("_upper", upper)):
                    columns[name + suffix] = pa.array(rounded(table[name].to_numpy()))
            if has(fit.model, HasPosterior):
                pairs = zip(fit.names, ahead.beliefs.T, strict=False)
                columns |= {f"probability_{name}": pa.array(q.round(6)) for name, q in pairs}
            if not (i or job.force):
                check_replaceable("--output", job.output, partial(has_header, list(columns)))
            output.write_new(chunk.all_rows, columns)
