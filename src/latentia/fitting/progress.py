"""Shows a progress bar: at once if asked, and by default after a delay in a terminal or a notebook."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal

from latentia.engine.result import Step

Verbose = int | Literal["auto"]

_REDRAW_INTERVAL = 0.1  # seconds; a step of a small fit is far quicker than a redraw
PATIENCE = 2.0  # seconds before the bar appears, under verbose="auto"


def _is_interactive() -> bool:
    """Whether this is the main thread, and standard error is a terminal or a notebook's cell."""
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel.")
    is_terminal = hasattr(sys.stderr, "isatty") and not sys.stderr.closed and sys.stderr.isatty()
    return (is_notebook or is_terminal) and threading.current_thread() is threading.main_thread()


def is_shown(verbose: Verbose) -> bool:
    return _is_interactive() if verbose == "auto" else bool(verbose)


@contextlib.contextmanager
def bar(verbose: Verbose, title: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Yield a function `show(note, done)` that updates a progress bar on standard error."""
    if not is_shown(verbose):
        yield lambda note="", done=None: None
        return
    start_time = time.monotonic()
    lock = threading.Lock()
    draw = None
    due = start_time + PATIENCE if verbose == "auto" else start_time

    def show(note: str = "", done: float | None = None) -> None:
        nonlocal draw
        if time.monotonic() >= due:
            with lock:
                draw = draw or stack.enter_context(_drawing(title, total, start_time))
                draw(note, done)

    with contextlib.ExitStack() as stack:
        show()
        yield show


@contextlib.contextmanager
def _drawing(title: str, total: int | None, start_time: float) -> Iterator[Callable[..., None]]:
    """Yield the function that draws the bar: with rich, or as a plain line in a notebook."""
    # In a notebook, rich would need a widget library.
    if type(sys.stderr).__module__.startswith("ipykernel."):

        def write(note: str, done: float | None) -> None:
            share = f" {done / total:.0%}" if total and done else ""
            line = f"{title}{share}, {time.monotonic() - start_time:.0f} s: {note}"
            print(f"\r{line:79}", end="", file=sys.stderr, flush=True)

        try:
            yield write
        finally:
            print(f"\r{'':79}\r", end="", file=sys.stderr, flush=True)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    note = TextColumn("{task.description}", markup=False)
    columns = (TextColumn(title), BarColumn(), TimeElapsedColumn(), note)
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=console.is_terminal, redirect_stdout=False
    ) as progress:
        task = progress.add_task("", total=total)
        progress.tasks[0].start_time = start_time
        yield lambda note, done: progress.update(task, description=note, completed=done)


@contextlib.contextmanager
def steps(verbose: Verbose, title: str) -> Iterator[Callable[[Step], None] | None]:
    """Yield a callback that shows the engine's steps, whose total is unknown, or None if no bar shows."""
    starts = 0
    last_drawn = 0.0
    with bar(verbose, title) as show:

        def callback(step: Step) -> None:
            nonlocal starts, last_drawn
            if step.n_iter == 1:
                starts += 1
            if time.monotonic() - last_drawn > _REDRAW_INTERVAL:
                last_drawn = time.monotonic()
                show(f"run {starts}, step {step.n_iter}, objective {step.objective:,.3f}")

        yield callback if is_shown(verbose) else None
