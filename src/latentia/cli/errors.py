"""Prints a command's warnings and errors. A user's mistake gets one line, and never a traceback."""

import contextlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import typer

# The library's messages name Python arguments. These are the replacements that name flags.
_WORDING = {
    "the best n_components": "the best -k",
    "edge of the grid": "edge of the range",
    "rows (n_samples=": "rows (",
    "than n_components=": "than -k ",
    "than n_clusters=": "than -k ",
    "distinct rows than n_clusters": "distinct rows than -k",
    "; pass trials=": "; pass --trials",
    "; raise max_iter": "",
    "; keep one column": "; name one with --columns",
    "leave n_components out": "leave -k out",
    "pass time=False": "pass --time none",
    "with sequences=": "with --sequence",
    'initial="diffuse"': "--initial diffuse",
    'trend="linear" and any seasonal= period': "--trend linear and any --seasonal period",
    'noise_type="full"': "--noise full",
    "; in Python, missing= or not_missing=": "",
    ", or compensate=False in Python": "",
    "leave the column out, or fit it as a category with Mixture": "mend the cell, or pass --ignore",
}


class Messages:
    """Prints notes and warnings to standard error as they come.

    Attributes:
        warnings: The warnings so far, for the report.
        row_number: Maps a row of the table, once it is read, to its number in the file.
    """

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self.row_number: Callable[[int], int] | None = None
        self._noted: set[str] = set()

    def say(self, text: str) -> None:
        from latentia.data.formatting import escape_controls

        print(escape_controls(text), file=sys.stderr, flush=True)

    def note(self, text: str) -> None:
        """Print a note, unless it has been printed already."""
        if text not in self._noted:
            self._noted.add(text)
            self.say(text)

    def warn(self, message: Warning | str, *_: Any, **__: Any) -> None:
        """Print and record a warning, once. The signature suits `warnings.showwarning`."""
        if (text := _reword_for_cli(str(message))) not in self.warnings:
            self.warnings.append(text)
            self.say(f"warning: {text}")

    def warn_of(self, notices: Iterable[tuple[str, bool]]) -> None:
        """Print the warnings that the library returned as `Notice` values."""
        for message, _ in notices:
            self.warn(message)

    def explain(self, error: Exception) -> str:
        """The one line that describes an error to the user."""
        from latentia.data.messages import CellError

        if isinstance(error, CellError) and self.row_number:
            error = CellError(error.column, self.row_number(error.row), error.problem)
        if isinstance(error, OSError) and error.filename:
            return f"{error.filename}: {error.strerror}"
        if isinstance(error, MemoryError):
            return "there is not enough memory for this job"
        return _reword_for_cli(str(error))


def _reword_for_cli(text: str) -> str:
    """Reword a message of the library so that it names flags, and not Python arguments."""
    for library, flags in _WORDING.items():
        text = text.replace(library, flags)
    return text


def _announce_compiling(messages: Messages) -> Any:
    """A context in which Numba's first compilation prints a notice."""
    from numba.core import event

    class Listener(event.Listener):  # type: ignore[misc]
        has_spoken = False

        def on_start(self, _: Any) -> None:
            if not self.has_spoken:
                self.has_spoken = True
                messages.say("Compiling for this processor; later runs will skip this.")

        def on_end(self, _: Any) -> None: ...

    return event.install_listener("numba:compile", Listener())


@contextlib.contextmanager
def _ending_cleanly() -> Iterator[None]:
    """Make SIGTERM and SIGHUP unwind the command as Ctrl-C does, so that no partial file stays."""

    def end(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    signals = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    handled = [
        number for number in signals if is_main and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in handled:
        signal.signal(number, end)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def guarded() -> Iterator[Messages]:
    """Run a command's work, turning each expected error into one line and an exit status."""
    messages = Messages()
    try:
        from pyarrow import ArrowException

        from latentia.engine.result import ObjectiveDecreased

        with warnings.catch_warnings(), _announce_compiling(messages), _ending_cleanly():
            warnings.showwarning = messages.warn
            try:
                yield messages
                sys.stdout.flush()
            except BrokenPipeError:
                # Python flushes once more as it exits, and would complain.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                raise typer.Exit(141) from None
            except (
                ValueError,
                OSError,
                MemoryError,
                ImportError,
                ObjectiveDecreased,
                ArrowException,  # a column of a type that the flag cannot use
            ) as error:
                messages.say(f"error: {messages.explain(error)}")
                raise typer.Exit(1) from None
            except RuntimeError as error:  # PyTorch has several classes for a full card
                if "out of memory" not in str(error):
                    raise
                messages.say(
                    "error: the GPU has too little free memory for this job; leave out --device"
                )
                raise typer.Exit(1) from None
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
