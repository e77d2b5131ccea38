"""A collection that is too large to hold, and so is seen one part at a time."""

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
_RESERVE = 2**28  # bytes of the temporary folder that are left to others


class Partitions(ABC):
    """`map` and `grouped` are lazy. `run` and `total` make one pass, in the parts' order."""

    is_local = True  # whether functions run in the caller's thread

    @abstractmethod
    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> "Partitions":
        """The function of each part, and of that part's item in each of `arguments`."""

    @abstractmethod
    def grouped(self, groups: Sequence[Sequence[int]]) -> "Partitions":
        """Parts that are lists of these parts. The numbers never go back."""

    @abstractmethod
    def kept(self) -> "Partitions":
        """The same parts, computed once for all later passes."""

    @abstractmethod
    def run(self) -> list[Any]: ...

    @abstractmethod
    def total(self, add: Callable[[Any, Any], Any]) -> Any:
        """The parts added in an order that depends on their number alone."""

    def only(self, numbers: Sequence[int]) -> "Partitions":
        return self.grouped([[number] for number in numbers]).map(lambda group: group[0])


class Stream(Partitions):
    """Parts that a generator makes afresh for each pass."""

    def __init__(
        self, generate: Callable[[], Iterator[Any]], check: Callable[[], None] = lambda: None
    ) -> None:
        """`check` raises if what the parts were made from has changed."""
        self._generate, self._check = generate, check

    def __iter__(self) -> Iterator[Any]:
        self._check()
        yield from self._generate()
        self._check()

    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> "Stream":
        return Stream(lambda: map(function, self._generate(), *arguments), self._check)

    def grouped(self, groups: Sequence[Sequence[int]]) -> "Stream":
        def generate() -> Iterator[list[Any]]:
            numbered = enumerate(self._generate())
            held = dict[int, Any]()
            for group in groups:
                held = {number: held[number] for number in held if number in group}
                while group[-1] not in held:
                    number, part = next(numbered)
                    held |= {number: part} if number in group else {}
                yield [held[number] for number in group]

        return Stream(generate, self._check)

    def kept(self) -> "Stream":
        try:
            with contextlib.closing(read_ahead(iter(self))) as parts:
                return Stream(_Spill(parts).read, self._check)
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
    """The same items, each made in a second thread while the one before it is in use."""
    end = object()
    with ThreadPoolExecutor(1, "latentia-reader") as reader:
        coming = reader.submit(next, items, end)
        while (item := coming.result()) is not end:
            coming = reader.submit(next, items, end)
            yield item


class _NoRoom(Exception):
    pass


class _Spill:
    """Parts in a temporary file with no name, which goes when the process does, however it ends.

    Only the parts' arrays are in the file. They are mapped, not copied, one part at a time.
    """

    def __init__(self, parts: Iterator[Any]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._records = [self._write(part) for part in parts]

    def _write(self, part: Any) -> tuple[bytes, int, list[slice]]:
        buffers: list[pickle.PickleBuffer] = []
        shell = pickle.dumps(part, 5, buffer_callback=buffers.append)
        positions = []
        size = sum(buffer.raw().nbytes for buffer in buffers)
        if shutil.disk_usage(tempfile.gettempdir()).free < size + _RESERVE:
            self._file.close()
            raise _NoRoom
        start = self._skip_to(mmap.ALLOCATIONGRANULARITY)
        for buffer in buffers:
            first = self._skip_to(_ALIGNMENT) - start
            positions.append(slice(first, first + self._file.write(buffer.raw())))
        self._file.write(b"\0")  # an empty range cannot be mapped
        self._file.flush()
        return shell, start, positions

    def _skip_to(self, multiple: int) -> int:
        self._file.write(bytes(-self._file.tell() % multiple))
        return self._file.tell()

    def _map(self, shell: bytes, start: int, positions: list[slice]) -> Any:
        size = 1 + (positions[-1].stop if positions else 0)
        pages = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_COPY, offset=start)
        if hasattr(mmap, "MADV_WILLNEED"):  # the system reads it while the part before is in use
            pages.madvise(mmap.MADV_WILLNEED)
        return pickle.loads(shell, buffers=[memoryview(pages)[place] for place in positions])

    def read(self) -> Iterator[Any]:
        ready = []
        for record in self._records:
            ready.append(self._map(*record))
            if len(ready) == 2:
                yield ready.pop(0)
        yield from ready
