"""A thread pool whose results do not depend on the number of threads."""

import contextvars
import functools
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Any, Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Cancelled(BaseException):
    """Unwinds a thread's work once another thread has failed or been interrupted."""


def raise_interrupt(failure: BaseException | None) -> None:
    """Raise the `KeyboardInterrupt` or `SystemExit` that a `SystemError` hides, if there is one.

    A signal that arrives while a kernel returns its result reaches Python as such a cause.
    """
    cause = failure
    while isinstance(cause, SystemError):
        cause = cause.__cause__
    if cause is not failure and isinstance(cause, KeyboardInterrupt | SystemExit):
        raise cause from None


def count_threads(n_jobs: int | None) -> int:
    """The number of threads that `n_jobs` asks for.

    None is every usable core within OMP_NUM_THREADS; -1 is every core, and -2 all but one.
    """
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}")
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _count_cores(os.getpid()) + 1 + n_jobs)
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    cores = _count_cores(os.getpid())
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) else cores


@functools.cache
def _count_cores(process: int) -> int:
    """The number of usable cores. `process` is the cache's key, so a forked child counts again."""
    import joblib

    return int(joblib.cpu_count())


class _SerialBlas:
    """Holds BLAS to one thread while any pool is open: its own threads would change the sums."""

    def __init__(self) -> None:
        self._libraries: list[Any] | None = None
        self._original_counts: list[int] = []
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def acquire(self) -> None:
        with self._lock:
            if self._libraries is None:
                import scipy.linalg  # noqa: F401  # it has a BLAS of its own, which must be loaded to be found
                import threadpoolctl

                blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
                self._libraries = blas.lib_controllers
            if self._users == 0:
                self._original_counts = [library.get_num_threads() for library in self._libraries]
                self.limit()
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self.limit(self._original_counts)

    def limit(self, counts: Sequence[int] = ()) -> None:
        """Set each BLAS library's threads to these counts, or to one.

        Every worker thread calls this too, because some libraries keep a count for each thread.
        """
        for library, count in zip(
            self._libraries or (), counts or itertools.repeat(1), strict=False
        ):
            # From threadpoolctl 3.8, OpenBLAS obeys only the thread that set its count first.
            clear_owner = getattr(library, "clear_controlling_thread", lambda force: None)
            clear_owner(force=True)
            library.set_num_threads(count)
            clear_owner(force=True)


_BLAS = _SerialBlas()
_open: contextvars.ContextVar["Pool | None"] = contextvars.ContextVar("pool", default=None)


def open_pool() -> "Pool":
    """The pool of the call that is running, or one of a single thread if there is none."""
    return _open.get() or Pool(1)


class Pool:
    """The threads of one call. None outlives it, so a later `fork` finds nothing half alive."""

    def __init__(self, n_jobs: int | None = None) -> None:
        self._n_jobs = None if n_jobs is None else count_threads(n_jobs)
        self._workers: ThreadPoolExecutor | None = None
        self._busy = self._cancelled = False

    @functools.cached_property
    def size(self) -> int:
        """The number of threads. It is lazy, so a small job does not wait for the cores to be counted."""
        return count_threads(self._n_jobs)

    def __enter__(self) -> Self:
        _BLAS.acquire()
        self._outer = _open.get()
        _open.set(self)
        return self

    def __exit__(self, _: object, failure: BaseException | None, __: object) -> None:
        self._cancelled = True
        _open.set(self._outer)
        try:
            if self._workers:
                self._workers.shutdown()
        finally:
            _BLAS.release()
        raise_interrupt(failure)

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        results: list[R] = []
        self.feed(function, items, results.append)
        return results

    def feed(
        self, function: Callable[[T], R], items: Sequence[T], take: Callable[[R], Any]
    ) -> None:
        """Call `take` on each item's result, in the items' order, as soon as its turn comes.

        The caller works too, so Ctrl-C reaches it between two items. Within an item, further
        calls run on that item's thread.
        """
        if self._busy or len(items) <= 1 or self.size == 1:
            for item in items:
                if self._cancelled:
                    raise Cancelled
                take(function(item))
            return
        indices = itertools.count()
        lock = threading.Lock()
        next_to_take = 0
        waiting: dict[int, R] = {}
        failures: list[BaseException] = []

        def work() -> None:
            nonlocal next_to_take
            try:
                while not self._cancelled and (index := next(indices)) < len(items):
                    result = function(items[index])
                    with lock:
                        waiting[index] = result
                        while next_to_take in waiting:
                            take(waiting.pop(next_to_take))
                            next_to_take += 1
            except BaseException as failure:
                failures.append(failure)
                self._cancelled = True

        self._workers = self._workers or ThreadPoolExecutor(self.size - 1, "latentia", _BLAS.limit)
        self._busy = True
        count = min(self.size, len(items)) - 1
        futures = [self._workers.submit(contextvars.copy_context().run, work) for _ in range(count)]
        work()
        for future in futures:
            if not future.cancel():
                future.result()
        self._busy = self._cancelled = False
        if failures:
            raise failures[0]
