"""How kernels are compiled and cached."""

import contextlib
import contextvars
import functools
import gc
import hashlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import config, njit
from numba.core import codegen, compiler, event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

if config.DISABLE_JIT:
    raise ImportError(
        "Latentia's kernels use vector instructions, and cannot run uncompiled; unset NUMBA_DISABLE_JIT"
    )

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba checks a cached kernel against its own file only, but kernels call across files. A digest
# of the whole package in the cache entry's name makes any change here a miss.
_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:8]

# An unsigned index skips the test for a negative one, which would keep a loop from vectorizing.
unsigned = cast(Callable[[Any], int], np.uintp)


# Sums may be reordered and fused, which lets plain loops vectorize. NaN keeps its meaning.
_REORDER = {"reassoc", "contract"}

_ACTIONS = contextvars.ContextVar[list[Callable[[], None]] | None]("actions", default=None)
_LOCK_FOLDERS: list[str] = []
_LOCK_SECONDS = 30  # longer than any kernel takes to compile


def kernel(function: Function) -> Function:
    """Compile a function that Python calls: on first use, cached on disk, without the GIL."""
    function.__qualname__ += f"_{_DIGEST}"
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        dispatcher = njit(cache=True, **options)(function)
    except RuntimeError:  # neither the install nor the user's cache folder can be written
        return cast(Function, njit(**options)(function))
    cache = dispatcher._cache  # noqa: SLF001 (Numba has no public way to choose the key)
    cache._index_key = functools.partial(_portable_key, cache._index_key)  # noqa: SLF001
    dispatcher.compile = functools.partial(_compile, dispatcher.compile, function)
    return cast(Function, dispatcher)


def _portable_key(index_key: Callable[..., Any], signature: Any, codegen: Any) -> Any:
    """Numba's key of a cached kernel, without the processor's name.

    The key keeps the instruction set, so a cache serves every processor that has the same one.
    """
    signature, (triple, _, features), *rest = index_key(signature, codegen)
    return signature, (triple, features), *rest


class _OnMiss(event.Listener):  # type: ignore[misc]
    """Runs the action of `on_first_miss`. Numba announces a compilation only after a cache miss."""

    def on_start(self, _: Any) -> None:
        if actions := _ACTIONS.get():
            actions.pop()()

    def on_end(self, _: Any) -> None: ...


def _compile(
    compile_or_load: Callable[[Any], Any], function: Callable[..., Any], signature: Any
) -> Any:
    """Compile a kernel or load it from the cache, under a file lock if processes share the work."""
    # Numba's own lock comes first, or two threads could each wait for the other's.
    with global_compiler_lock, contextlib.ExitStack() as stack:
        if gc.isenabled():  # Numba makes millions of objects, and little garbage until it is done
            gc.disable()
            stack.callback(gc.enable)
        stack.enter_context(event.install_listener("numba:compile", _OnMiss()))
        if _LOCK_FOLDERS:
            from filelock import FileLock

            name = f"{function.__module__}.{function.__name__}"
            # After a timeout, or in a folder without locks, both processes simply compile the kernel.
            with contextlib.suppress(OSError, NotImplementedError):
                stack.enter_context(FileLock(Path(_LOCK_FOLDERS[0], name), timeout=_LOCK_SECONDS))
        try:
            return compile_or_load(signature)
        except OSError:  # the cache has no room, but Numba has kept the kernel in memory
            return compile_or_load(signature)


@contextlib.contextmanager
def on_first_miss(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` before the first kernel that has to be compiled."""
    token = _ACTIONS.set([action])
    try:
        yield
    finally:
        _ACTIONS.reset(token)


@contextlib.contextmanager
def shared_compilation(folder: str) -> Iterator[None]:
    """Share compilation among processes that name one folder: one compiles a kernel, the rest load it."""
    _LOCK_FOLDERS.append(folder)
    try:
        yield
    finally:
        with global_compiler_lock:
            _LOCK_FOLDERS.remove(folder)


_ALLOCATORS = set[int]()  # the identities of the functions that return new arrays


def allocator(function: Function) -> Function:
    """Declare that a function makes arrays, so that a `part` that calls it must count references."""
    _ALLOCATORS.add(id(function))
    return function


def part(function: Function) -> Function:
    """Compile a function that only kernels call. It is cached inside its callers.

    It counts references to arrays only if it calls an `allocator` that is defined before it.
    Otherwise it cannot make or return an array.
    """
    return _part(function, set())


def summing_part(function: Function) -> Function:
    """Compile a `part` whose sums may be added in any fixed order, so that they run in vector lanes."""
    return _part(function, _REORDER)


class _ForLinking(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that is optimized and assembled only as a piece of the kernels that link it.

    Numba would do both for each part too, and again for each part that calls it.
    """

    def _optimize_final_module(self) -> None: ...

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _part(function: Function, fastmath: set[str]) -> Function:
    callees = map(function.__globals__.get, function.__code__.co_names)
    allocates = any(id(callee) in _ALLOCATORS for callee in callees)

    def compile_for(typing: Any, *kinds: Any) -> Any:
        target = cpu_target.target_context
        flags = compiler.Flags()
        flags.nrt, flags.error_model, flags.fastmath = allocates, "numpy", fastmath
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        library = _ForLinking(target.codegen(), function.__name__)
        result = compiler.compile_extra(typing, target, function, kinds, None, flags, {}, library)
        returns_array = target.data_model_manager[result.signature.return_type].contains_nrt_meminfo

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            if returns_array() and not (allocates and context.enable_nrt):
                raise TypeError(f"{function.__name__} returns an array that nothing counts")
            context.add_linking_libs([library])
            return context.call_internal(builder, result.fndesc, signature, values)

        return result.signature, emit

    typing = inspect.Parameter("_", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [typing, *inspect.signature(function).parameters.values()]
    compile_for.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    compile_for.__name__ = function.__name__
    compiled = cast(Function, intrinsic(compile_for))
    return allocator(compiled) if allocates else compiled
