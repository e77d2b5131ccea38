"""Moves rows to a GPU for `device=`: whole if they fit, and otherwise by partitions in each pass."""

import math
import re
import sys
from typing import Any

import numpy as np
import scipy

from latentia.data.batch import Batch, cached, split, with_cells
from latentia.data.devices import is_on_cpu, is_on_device, to_host, why_no_gpu
from latentia.data.partitioned.partitions import Stream
from latentia.data.partitioned.row_sets import PartitionedRows, Rows, head

_MEMORY_FACTOR = 2.0  # room for the cells, a copy in float16 and some numbers for each row
_EXTRA_ROW_BYTES = 24  # allowed for each row besides its cells
_WORKING_BYTES = 3 * 2**30  # left free for the working arrays of a pass


def check_device_name(device: object) -> None:
    if device is not None and not (
        isinstance(device, str) and re.fullmatch(r"cpu|cuda(:\d+)?", device)
    ):
        raise ValueError(f'device must be None, "cpu", "cuda" or such as "cuda:1", not {device!r}')


def check_gpu_present(device: str) -> None:
    if reason := why_no_gpu(device):
        raise ValueError(f'device="{device}" needs a GPU and PyTorch with CUDA, but {reason}')


def _numbered(device: str) -> str:
    """The device with its card's number. A bare "cuda" is each thread's current card, so they differ."""
    torch = sys.modules.get("torch")
    is_bare = device == "cuda" and torch is not None and torch.cuda.is_available()
    return f"cuda:{torch.cuda.current_device()}" if torch and is_bare else device


def _free_bytes(device: str) -> int:
    import torch

    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + spare)


def _sent(X: Any, device: str) -> Any:
    import torch

    return torch.tensor(X, device=device)


def on_gpu(rows: Rows, device: str) -> Rows:
    """The rows on the GPU, or streamed to it if they do not fit. All the fits of a table share them."""

    def send(batch: Batch) -> Batch:
        return with_cells(batch, _sent(to_host(batch.X), device))

    def place(rows: Rows) -> Rows:
        size = _MEMORY_FACTOR * len(rows) * (first.X.shape[1] * first.X.itemsize + _EXTRA_ROW_BYTES)
        free = _free_bytes(device)
        room = max(free - _WORKING_BYTES, free / 4)
        if isinstance(rows, PartitionedRows):
            partitions = rows.partitions.map(send)
            if size <= room and partitions.is_local:
                partitions = Stream(partitions.run().__iter__)
            return PartitionedRows(partitions, rows.sizes, rows.weight, first)
        if size <= room:
            return send(rows)
        batches = split(rows, math.ceil(2 * size / room))
        sizes = np.array([len(batch) for batch in batches])
        return PartitionedRows(
            Stream(batches.__iter__).map(send), sizes, float(rows.weights.sum()), first
        )

    if isinstance(rows, Batch) and is_on_device(rows.X) and not is_on_cpu(rows.X):
        return rows
    device = _numbered(device)
    first = head(rows)
    if scipy.sparse.issparse(first.X):
        raise ValueError("a sparse table cannot go to a GPU; leave device out")
    return cached(rows, ("placed", device), place)
