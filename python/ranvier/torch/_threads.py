"""The engine that programs run on.

PyTorch's OpenMP workers spin for up to 200 ms after each of its ops, so a second pool would share the cores with them.
The engine has no threads of its own, and runs its loops on those workers.
"""

import functools
import os

import torch

import ranvier as rv

_forked = False


def current_engine() -> rv.Engine:
    return _engine(None if os.environ.get("RANVIER_NUM_THREADS") else torch.get_num_threads())


@functools.cache
def _engine(threads: int | None) -> rv.Engine:
    if not _forked and torch.backends.openmp.is_available():
        try:
            return rv.Engine(threads=threads, openmp=torch._C.__file__)
        except rv.UnsupportedError:
            pass  # The runtime is linked statically, or lacks GNU's entry points.
    return rv.Engine(threads=threads)


def _leave_openmp() -> None:
    """OpenMP's threads do not survive a fork, and an engine's own do."""
    global _forked
    _forked = True
    _engine.cache_clear()


os.register_at_fork(after_in_child=_leave_openmp)
