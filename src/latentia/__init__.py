"""Latentia fits models with hidden variables by expectation-maximization."""

import importlib

import lazy_loader

__version__ = "0.3.0"

# The public names are those of `__init__.pyi`. Each is imported on first use, so that the command
# never loads scikit-learn.
_find, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    return importlib.import_module("latentia.plot") if name == "plot" else _find(name)
