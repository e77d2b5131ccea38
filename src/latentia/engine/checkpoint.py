"""A record of finished passes and climbs, so that a fit that was killed need not make them again.

A seeded fit asks for the same passes each time. So to resume is to run it again, and to answer
from the record for as long as that has the answer.
"""

import contextlib
import contextvars
import hashlib
import os
import struct
import threading
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from latentia.data import batch as batches
from latentia.data.partitioned import row_sets
from latentia.data.types import Array
from latentia.engine import trees
from latentia.engine.executor import Executor

_MAGIC = b"latentia checkpoint\n"
_HEADER = struct.Struct("<16sQI")  # a record's key, its size in bytes and its checksum
_WORTH_KEEPING = 2e6  # a pass of fewer cycles is quicker to make again
_CYCLES_A_BYTE = 100  # the least work that each byte of a record must save
_MIN_SYNCED_CYCLES = 1e9  # work of this many cycles is synced to disk, to survive a power cut

_active: contextvars.ContextVar["Checkpoint | None"] = contextvars.ContextVar(
    "checkpoint", default=None
)


class Checkpoint:
    """An open checkpoint.

    Attributes:
        positions: The offset and size in bytes of each record that the file had when it was opened.
    """

    def __init__(self, file: BinaryIO, warn: Callable[[str], None]) -> None:
        """Index the records of a file positioned after its heading. A truncated last one is dropped."""
        self._file = file
        self._lock = threading.Lock()
        self._warn = warn
        self._has_room = True
        self.positions: dict[bytes, tuple[int, int]] = {}
        end = file.tell()
        length = os.fstat(file.fileno()).st_size
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            key, size, checksum = _HEADER.unpack(header)
            if file.tell() + size > length or zlib.crc32(key + file.read(size)) != checksum:
                break
            self.positions[key] = (file.tell() - size, size)
            end = file.tell()
        file.truncate(end)

    def read(self, key: bytes) -> Any:
        with self._lock:
            self._file.seek(self.positions[key][0])
            return np.frombuffer(self._file.read(self.positions[key][1]), "<f8").astype(np.float64)

    def write(self, key: bytes, numbers: Array, cycles: float) -> None:
        """Record the numbers, if the `cycles` that they took are worth the space on disk."""
        content = numbers.astype("<f8").tobytes()
        if cycles >= _CYCLES_A_BYTE * len(content):
            header = _HEADER.pack(key, len(content), zlib.crc32(key + content))
            self.append(header + content, sync=cycles >= _MIN_SYNCED_CYCLES)

    def append(self, content: bytes, *, sync: bool = False) -> None:
        """Append bytes. If that fails, warn once and write nothing more."""
        with self._lock:
            try:
                while content and self._has_room:
                    content = content[self._file.write(content) :]
                if sync and self._has_room:
                    os.fsync(self._file.fileno())
            except OSError as error:
                self._has_room = False
                self._warn(
                    f"the checkpoint cannot be written ({error.strerror}), so the fit goes on without it"
                )


def active() -> Checkpoint | None:
    return _active.get()


@contextlib.contextmanager
def recording(path: Path, job: str, warn: Callable[[str], None]) -> Iterator[Checkpoint]:
    """Record in `path` the work done in this context. `job` describes the data and the options."""
    heading = _MAGIC + hashlib.sha256(job.encode()).digest()
    with open(path, "a+b", buffering=0) as file:
        file.seek(0)
        prefix = file.read(len(heading) + 1)
        is_ours = _MAGIC.startswith(prefix[: len(_MAGIC)])
        has_work = len(prefix) > len(heading)
        if not is_ours or (has_work and not prefix.startswith(heading)):
            what = "the checkpoint of another job" if is_ours else "not a checkpoint"
            raise ValueError(f"{path} is {what}; remove it, or choose another path")
        file.seek(len(heading) if has_work else 0)
        if not has_work:
            file.truncate(0)
        checkpoint = Checkpoint(file, warn)
        token = _active.set(checkpoint)
        checkpoint.append(b"" if has_work else heading)
        try:
            yield checkpoint
        finally:
            _active.reset(token)


def total_e_step(model: Any, params: Any, executor: Executor) -> Any:
    """The statistics and the objective of all the rows, read from the checkpoint if it has them."""
    checkpoint = _active.get()
    cycles = executor.n_rows * executor.cost.row
    if checkpoint is None or cycles < _WORTH_KEEPING:
        return executor.total(partial(model.e_step, params))
    description = f"{type(model).__name__} {executor.n_rows} {executor.weight}".encode()
    key = hashlib.sha256(description + trees.flatten(params).tobytes()).digest()[:16]
    if key in checkpoint.positions:
        head = batches.with_new_scratch(row_sets.head(executor.rows))
        return trees.unflatten(checkpoint.read(key), model.e_step(params, head))
    totals = executor.total(partial(model.e_step, params))
    checkpoint.write(key, trees.flatten(totals), cycles)
    return totals
