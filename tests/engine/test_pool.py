import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import threadpoolctl
from engine.models import Means, offering, two_groups

import latentia as lt
from latentia.engine.thread_pool import Pool, count_threads

X = two_groups(40_000)
CHECKED = 9000  # fewer rows than this are the check that statistics add, not a batch
PATIENCE = 60  # seconds after which a wait counts as a deadlock


def bits(n_jobs=3, rows=X, n_init=1):
    result = lt.em(Means(), rows, n_init=n_init, random_state=0, n_jobs=n_jobs)
    return result.params.tobytes(), result.trace.tobytes(), result.n_passes, result.search


def helpers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("latentia")]


def blas_threads():
    return {
        pool["num_threads"]
        for pool in threadpoolctl.threadpool_info()
        if pool["user_api"] == "blas"
    }


@pytest.mark.parametrize(("size", "n_init"), [(10_000, 1), (500, 6), (500, "auto"), (5000, "auto")])
def test_the_same_bits_on_any_number_of_threads(size, n_init):
    assert len({bits(n_jobs, two_groups(size), n_init) for n_jobs in (1, 2, 7)}) == 1
    assert not helpers()


def test_results_are_taken_in_order_although_the_first_ends_last():
    last_is_done = threading.Event()

    def work(item):
        if item == 9:
            last_is_done.set()
        assert item or last_is_done.wait(PATIENCE)
        return item

    with Pool(2) as pool:
        assert pool.map(work, range(10)) == list(range(10))


def test_work_within_an_item_stays_on_its_thread():
    def work(_):
        return set(pool.map(lambda _: threading.get_ident(), range(5))) == {threading.get_ident()}

    with Pool(3) as pool:
        assert pool.map(work, range(6)) == [True] * 6


def test_helpers_share_the_callers_error_state():
    together = threading.Barrier(2, timeout=PATIENCE)

    def work(_):
        together.wait()
        return np.geterr()["divide"]

    with np.errstate(divide="raise"), Pool(2) as pool:
        assert pool.map(work, range(2)) == ["raise", "raise"]


@pytest.mark.parametrize("n_init", [1, 4])
def test_an_error_in_a_helper_reaches_the_caller(n_init):
    failed = threading.Event()

    def statistics(rows, q):
        if threading.current_thread() is not threading.main_thread():
            failed.set()
            raise KeyError("in a helper")
        assert len(rows) < CHECKED or failed.wait(PATIENCE)
        return Means().statistics(rows, q)

    with pytest.raises(KeyError, match="in a helper"):
        lt.em(offering(Means(), statistics=statistics), X, n_init=n_init, n_jobs=2)
    assert not helpers()


@pytest.mark.parametrize(
    ("n_jobs", "n_init", "n"), [(1, 1, 1 << 20), (3, 1, 1 << 20), (3, 4, 200_000)]
)
def test_an_interrupt_stops_each_thread_after_its_batch(n_jobs, n_init, n):
    """Ctrl-C comes while every thread is in its first batch, of many in a pass or in a start."""
    begun, together = [], threading.Barrier(n_jobs, timeout=PATIENCE)

    def e_step(t, batch):
        if len(batch) < CHECKED:
            return 0.0, 0.0
        begun.append(len(batch))
        if len(begun) <= n_jobs:
            together.wait()
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        threading.Event().wait(0.05)  # a slow batch, during which the caller unwinds
        return 0.0, t

    model = offering(Means(), initialize=lambda *_: 0.0, e_step=e_step, m_step=lambda t, _: t + 1)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            lt.em(model, np.zeros((n, 1)), n_init=n_init, n_jobs=n_jobs)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(begun) <= 2 * n_jobs - 1
    assert max(begun) < n / 3
    assert not helpers()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fit_after_fork():
    expected, context = bits(), multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(bits()), daemon=True)
    child.start()
    assert receiver.poll(PATIENCE)
    assert receiver.recv() == expected
    child.join()


def test_fits_inside_joblib():
    calls = [joblib.delayed(lt.em)(Means(), X, random_state=0, n_jobs=2)] * 2
    assert {result.params.tobytes() for result in joblib.Parallel(2)(calls)} == {bits()[0]}


def test_fits_from_several_threads_hold_blas_to_one_thread_and_then_release_it():
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = blas_threads()
        with ThreadPoolExecutor(4) as callers:
            assert set(callers.map(bits, [1, 2, 3, 2])) == {bits()}
        with Pool(1):
            assert blas_threads() <= {1}
        assert blas_threads() == before


def test_the_count_of_threads(monkeypatch):
    cores = joblib.cpu_count()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert [count_threads(n) for n in (None, 5, -1, -1000)] == [1, 5, cores, 1]
    for unusable in ("", "0", "lots", "100000,2"):
        monkeypatch.setenv("OMP_NUM_THREADS", unusable)
        assert count_threads(None) == cores
