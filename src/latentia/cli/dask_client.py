"""`--scheduler`: the fit's passes on a running Dask cluster."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from latentia.cli.inputs import Held, Streamed
from latentia.data.files import chunks
from latentia.data.files.paths import kind_of
from latentia.data.partitioned.source import Source

_LEAST_PARTS = 8  # of a table that is held
_PATIENCE = 10  # seconds to wait for the scheduler, and then for its first worker


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        import distributed
    except ImportError:
        raise ModuleNotFoundError(
            '--scheduler needs the extra latentia[dask]; in its folder, run pip install ".[dask]"'
        ) from None
    try:
        client = distributed.Client(address, timeout=_PATIENCE)
    except OSError:
        raise ValueError(f"no Dask scheduler answers at {address}") from None
    except (
        TypeError,
        RuntimeError,
    ) as error:  # as Dask reports an address that its settings rule out
        raise ValueError(f"{address} does not suit Dask's TLS settings here: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError:
            raise ValueError(f"the scheduler at {address} has no workers") from None
        yield


def on_workers(given: Held, data: Any) -> Source:
    """Workers read large Parquet files of numbers themselves. Any other table is sent to them."""
    import dask

    from latentia.data.partitioned.dask_source import DaskPartitions, DaskSource

    if not isinstance(given, Streamed):
        step = max(1, min(chunks.CELLS // data.num_columns, -(-len(data) // _LEAST_PARTS)))
        tables = [
            data.take(np.arange(i, min(i + step, len(data)))) for i in range(0, len(data), step)
        ]
    elif (positions := _row_groups(given, data)) is None:
        tables = data.partitions.run()
    else:
        return DaskSource(
            DaskPartitions([dask.delayed(read_row_groups)(*place) for place in positions])
        )
    return DaskSource(DaskPartitions([dask.delayed(table, traverse=False) for table in tables]))


def _row_groups(given: Streamed, data: Any) -> list[tuple[str, list[int], list[str]]] | None:
    """Each task's file, row groups and columns; None if the cells need more than reading."""
    import pyarrow.parquet

    wanted = data.partitions.only([0]).run()[0].schema
    positions = []
    are_numbers = all(pa.types.is_integer(t) or pa.types.is_floating(t) for t in wanted.types)
    for path in given.files.paths:
        if not are_numbers or given.files.options.missing or kind_of(path) != "parquet":
            return None
        with pyarrow.parquet.ParquetFile(path) as file:
            found = dict(zip(file.schema_arrow.names, file.schema_arrow.types, strict=True))
            if [found.get(name) for name in wanted.names] != wanted.types:
                return None
            groups = list(range(file.num_row_groups))
            cells = file.metadata.num_rows * len(wanted)
        step = max(1, len(groups) * chunks.CELLS // max(1, cells))
        where = str(Path(path).resolve())
        positions += [
            (where, groups[i : i + step], wanted.names) for i in range(0, len(groups), step)
        ]
    return positions


def read_row_groups(path: str, groups: list[int], columns: list[str]) -> Any:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        return file.read_row_groups(groups, columns)
