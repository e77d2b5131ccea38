"""Methods that give a result for each row, for tables that are not in memory."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from latentia.data.devices import beside, is_on_device
from latentia.data.pieces import Pieces
from latentia.data.sources import as_source, is_in_parts

Method = TypeVar("Method", bound=Callable[..., Any])


def rowwise(
    dtype: Any = None, width: Callable[[Any], int] | None = None
) -> Callable[[Method], Method]:
    """Run a method on each part of a table, and put its result on the device of an array.

    A Dask collection gives a lazy one, so the result is described here: its type, and for a matrix
    its width. With no type, it is a table like the input.
    """

    def decorate(method: Method) -> Method:
        positional = list(inspect.signature(method).parameters)[2:]

        @functools.wraps(method)
        def anywhere(self: Any, X: Any, *values: Any, **named: Any) -> Any:
            if not is_in_parts(X):
                found = method(self, X, *values, **named)
                return beside(found, X) if self._takes_device and is_on_device(X) else found
            check_is_fitted(self)
            source = as_source(X)
            twin = copy.copy(self)  # a later fit must not change a lazy result
            twin.n_jobs = self.n_jobs if source.parts.is_local else 1
            like = None if dtype is None else np.empty((0, width(self)) if width else 0, dtype)

            def on_part(native: Any, **arguments: Any) -> Any:
                if not len(native):
                    return native if like is None else like
                found = method(twin, native, **arguments)
                return found if like is None else found.astype(dtype, copy=False)

            arguments = dict(zip(positional, values, strict=False)) | named
            pieces = Pieces(source, arguments, is_sequential=self._is_sequential)
            return source.collect(pieces.map(on_part), pieces.sizes, like)

        return cast(Method, anywhere)

    return decorate
