"""How a command ends: a user's mistake gets one line, and never a traceback."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import typer


class Messages:
    """Notes and warnings, which go to standard error as they come.

    Attributes:
        warnings: Those so far, for the report.
        row_numbers: The number in the file of each row of the table, once it is read.
    """

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self.row_numbers: Any = None

    def say(self, text: str) -> None:
        from latentia.report.text import plain

        print(plain(text), file=sys.stderr, flush=True)

    def warn(self, message: Warning | str, *_: Any, **__: Any) -> None:
        text = str(message).replace("best n_components", "best -k").replace("the grid", "the range")
        if text not in self.warnings:
            self.warnings.append(text)
            self.say(f"warning: {text}")

    def explain(self, error: Exception) -> str:
        from latentia.data.names import CellError

        if isinstance(error, CellError) and self.row_numbers is not None:
            return str(CellError(error.column, self.row_numbers[error.row], error.problem))
        if isinstance(error, OSError) and error.filename:
            return f"{error.filename}: {error.strerror}"
        if isinstance(error, MemoryError):
            return "there is not enough memory for this job"
        return str(error)


def _announce_compiling(messages: Messages) -> Any:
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
def guarded() -> Iterator[Messages]:
    messages = Messages()
    try:
        from pyarrow import ArrowException

        from latentia.engine.result import ObjectiveDecreased

        with warnings.catch_warnings(), _announce_compiling(messages):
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
                ModuleNotFoundError,
                ObjectiveDecreased,
                ArrowException,  # a column of a type that the flag cannot use
            ) as error:
                messages.say(f"error: {messages.explain(error)}")
                raise typer.Exit(1) from None
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
