"""`--scheduler`, which runs the fit's passes on Dask workers."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from latentia.cli.inputs import LoadedTable, StreamedTable
from latentia.data.files import chunks
from latentia.data.files.paths import chunked_format_of
from latentia.data.partitioned.source import Source

_MIN_PARTITIONS = 8  # a table held in memory is cut into about this many partitions, or more
_TIMEOUT = 10  # seconds to wait for the scheduler, and then for its first worker


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Connect to the Dask scheduler at `address`, if there is one, and wait for its first worker."""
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
        client = distributed.Client(address, timeout=_TIMEOUT)
    except OSError:
        raise ValueError(f"no Dask scheduler answers at {address}") from None
    # Dask raises these for an address that its settings rule out.
    except (TypeError, RuntimeError) as error:
        raise ValueError(f"{address} does not suit Dask's TLS settings here: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_TIMEOUT)
        except TimeoutError:
            raise ValueError(f"the scheduler at {address} has no workers") from None
        yield


def on_workers(loaded: LoadedTable, data: Any) -> Source:
    """Turn the table into partitions on the Dask workers.

    Workers read large Parquet files of numbers themselves. Any other table is sent to them.
    """
    import dask

    from latentia.data.partitioned.dask_source import DaskPartitions, DaskSource

    if not isinstance(loaded, StreamedTable):
        step = max(1, min(chunks.CELLS // data.num_columns, -(-len(data) // _MIN_PARTITIONS)))
        tables = [
            data.take(np.arange(i, min(i + step, len(data)))) for i in range(0, len(data), step)
        ]
    elif (tasks := _parquet_tasks(loaded, data)) is None:
        tables = data.partitions.run()
    else:
        return DaskSource(DaskPartitions([dask.delayed(read_row_groups)(*task) for task in tasks]))
    return DaskSource(DaskPartitions([dask.delayed(table, traverse=False) for table in tables]))


def _parquet_tasks(
    loaded: StreamedTable, data: Any
) -> list[tuple[str, list[int], list[str]]] | None:
    """Each task's file, Parquet row groups and columns, or None if the cells need any conversion."""
    import pyarrow.parquet

    wanted = data.partitions.only([0]).run()[0].schema
    tasks = []
    are_numbers = all(pa.types.is_integer(t) or pa.types.is_floating(t) for t in wanted.types)
    for path in loaded.files.paths:
        if not are_numbers or loaded.files.options.missing or chunked_format_of(path) != "parquet":
            return None
        with pyarrow.parquet.ParquetFile(path) as file:
            file_types = dict(zip(file.schema_arrow.names, file.schema_arrow.types, strict=True))
            if [file_types.get(name) for name in wanted.names] != wanted.types:
                return None
            row_groups = list(range(file.num_row_groups))
            cells = file.metadata.num_rows * len(wanted)
        step = max(1, len(row_groups) * chunks.CELLS // max(1, cells))
        where = str(Path(path).resolve())
        tasks += [
            (where, row_groups[i : i + step], wanted.names) for i in range(0, len(row_groups), step)
        ]
    return tasks


def read_row_groups(path: str, row_groups: list[int], columns: list[str]) -> Any:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        return file.read_row_groups(row_groups, columns)
