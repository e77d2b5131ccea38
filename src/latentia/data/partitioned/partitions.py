"""Lazy collections of partitions, and the local kind, which can spill to a temporary file."""

import contextlib
import functools
import mmap
import pickle
import shutil
import tempfile
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_ALIGNMENT = 64  # bytes: a cache line
_RESERVED_BYTES = 2**28  # space in the temporary folder that is left to other programs


class Partitions(ABC):
    """A collection that is too large to hold, and so is seen one partition at a time.

    `map` and `bundled` are lazy. `run` and `total` make one pass, in the partitions' order.
    """

    is_local = True  # whether functions run in the caller's thread

    @abstractmethod
    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> "Partitions":
        """Apply the function to each partition, and to that partition's item in each of `arguments`."""

    @abstractmethod
    def bundled(self, bundles: Sequence[Sequence[int]]) -> "Partitions":
        """A collection with a list of partitions for each bundle of their numbers.

        The numbers must never decrease.
        """

    @abstractmethod
    def kept(self) -> "Partitions":
        """These partitions, computed once and cached for all later passes."""

    @abstractmethod
    def run(self) -> list[Any]:
        """Compute the partitions, and return them in a list."""

    @abstractmethod
    def total(self, add: Callable[[Any, Any], Any]) -> Any:
        """Add up the partitions, in an order that depends only on how many there are."""

    def only(self, numbers: Sequence[int]) -> "Partitions":
        """The partitions with these numbers."""
        return self.bundled([[number] for number in numbers]).map(lambda bundle: bundle[0])


class Stream(Partitions):
    """Partitions that a generator makes afresh for each pass."""

    def __init__(
        self, generate: Callable[[], Iterator[Any]], check: Callable[[], None] = lambda: None
    ) -> None:
        """`check` raises if the source of the partitions has changed."""
        self._generate, self._check = generate, check

    def __iter__(self) -> Iterator[Any]:
        self._check()
        yield from self._generate()
        self._check()

    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> "Stream":
        return Stream(lambda: map(function, self._generate(), *arguments), self._check)

    def bundled(self, bundles: Sequence[Sequence[int]]) -> "Stream":
        def generate() -> Iterator[list[Any]]:
            numbered = enumerate(self._generate())
            held = dict[int, Any]()
            for bundle in bundles:
                held = {number: held[number] for number in held if number in bundle}
                while bundle[-1] not in held:
                    number, partition = next(numbered)
                    if number in bundle:
                        held[number] = partition
                yield [held[number] for number in bundle]

        return Stream(generate, self._check)

    def kept(self) -> "Stream":
        try:
            with contextlib.closing(read_ahead(iter(self))) as partitions:
                return Stream(_Spill(partitions).read, self._check)
        except _NoRoom:
            warnings.warn(
                f"{tempfile.gettempdir()} has no room for a working copy of the data, so each pass "
                "reads the files again; set TMPDIR to a folder with more room",
                stacklevel=2,
            )
            return Stream(lambda: read_ahead(self._generate()), self._check)

    def run(self) -> list[Any]:
        return list(self)

    def total(self, add: Callable[[Any, Any], Any]) -> Any:
        return functools.reduce(add, self)


def read_ahead(items: Iterator[Any]) -> Generator[Any, None, None]:
    """Yield the items, making each in a second thread while the one before it is in use."""
    end = object()
    with ThreadPoolExecutor(1, "latentia-reader") as reader:
        future = reader.submit(next, items, end)
        while (item := future.result()) is not end:
            future = reader.submit(next, items, end)
            yield item


class _NoRoom(Exception):
    """The temporary folder has too little space for the partitions."""

    pass


class _Spill:
    """Partitions in a temporary file with no name, which goes when the process does, however it ends.

    Only their arrays are in the file. They are mapped, not copied, one partition at a time.
    """

    def __init__(self, partitions: Iterator[Any]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._records = [self._write(partition) for partition in partitions]

    def _write(self, partition: Any) -> tuple[bytes, int, list[slice]]:
        """Append a partition's arrays, and return the rest of it pickled, their offset and their slices."""
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(partition, 5, buffer_callback=buffers.append)
        positions = []
        size = sum(buffer.raw().nbytes for buffer in buffers)
        if shutil.disk_usage(tempfile.gettempdir()).free < size + _RESERVED_BYTES:
            self._file.close()
            raise _NoRoom
        start = self._skip_to(mmap.ALLOCATIONGRANULARITY)
        for buffer in buffers:
            first = self._skip_to(_ALIGNMENT) - start
            positions.append(slice(first, first + self._file.write(buffer.raw())))
        self._file.write(b"\0")  # an empty range cannot be mapped
        self._file.flush()
        return pickled, start, positions

    def _skip_to(self, multiple: int) -> int:
        self._file.write(bytes(-self._file.tell() % multiple))
        return self._file.tell()

    def _map(self, pickled: bytes, start: int, positions: list[slice]) -> Any:
        size = 1 + (positions[-1].stop if positions else 0)
        pages = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_COPY, offset=start)
        if hasattr(mmap, "MADV_WILLNEED"):  # the system reads it while the one before is in use
            pages.madvise(mmap.MADV_WILLNEED)
        return pickle.loads(pickled, buffers=[memoryview(pages)[place] for place in positions])

    def read(self) -> Iterator[Any]:
        """Yield the partitions, mapping each one a step ahead of its use."""
        ready = []
        for record in self._records:
            ready.append(self._map(*record))
            if len(ready) == 2:
                yield ready.pop(0)
        yield from ready
