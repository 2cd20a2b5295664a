"""One function per op, made when the package is imported. Type checkers read _ops.pyi instead."""

from ranvier._core import op_names
from ranvier._signatures import make_function

__all__ = op_names()
globals().update({name: make_function(name) for name in __all__})
