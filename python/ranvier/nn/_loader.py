"""Batches of examples, epoch after epoch."""

from __future__ import annotations

import atexit
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ranvier import _core
from ranvier._core import Tensor
from ranvier._errors import CancelledError
from ranvier._types import TensorLike

Source: TypeAlias = Callable[[np.ndarray[Any, np.dtype[np.int64]], int], TensorLike | Sequence[TensorLike]]


class GuardedSource:
    """Keeps a function and what it raises, both of which may refer to the loader, where the collector sees them."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.errors: list[BaseException] = []

    def call(self, examples: np.ndarray[Any, Any], epoch: int) -> object:
        try:
            batch = self.source(examples, epoch)
            if batch is None:
                raise TypeError("Loader: the source must return tensors, not None")
        except BaseException as error:
            self.errors[:] = [error]
            return None
        return batch


def weakly(source: GuardedSource) -> Callable[..., object]:
    reference = weakref.WeakMethod(source.call)
    return lambda *arguments: (call := reference()) and call(*arguments)


class Loader:
    """Each `for` loop over it gives what is left of an epoch, as tuples of tensors. `len` counts an epoch's batches.

    Args:
        source: A list of tensors, where example i is index i along the first axis of each. Or a function,
            `source(examples, epoch)`, that makes a batch in new arrays from an array of indices. It runs on another
            thread and ahead of need, so what is random in it must come from its arguments.
        example_count: For a function.
        batch_size: On each rank.
        shuffle: Whether each epoch has its own order, which depends on the seed, the epoch and the count alone.
        drop_last: Whether the examples that would make a short batch at the end of an epoch are left out.
        rank: It gets this one of `rank_count` equal parts of the batch that one rank would get at that many times the
            size. A short batch that cannot be shared equally is filled up from the start of the epoch.
        prefetch: How many batches are made ahead. With 0 there is no thread.
    """

    def __init__(
        self,
        source: Sequence[TensorLike] | Source,
        example_count: int | None = None,
        *,
        batch_size: int = 1,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        rank: int = 0,
        rank_count: int = 1,
        prefetch: int = 2,
    ) -> None:
        keywords = dict(locals())
        if callable(source):
            self._source = GuardedSource(source)
            keywords["source"] = weakly(self._source)
        elif not isinstance(source, list | tuple):
            raise TypeError(f"Loader: source must be a list of tensors or a function, not {type(source).__name__}")
        elif example_count is not None:
            raise TypeError("Loader: example_count is only for a function; give batch_size by name")
        self._lock = threading.Lock()
        self._loader = _core.Loader(keywords)
        loaders.add(self)

    def next(self) -> tuple[Tensor, ...]:
        """After an epoch's last batch comes the next one's first. What the source raises is raised here, in that
        batch's turn, and the next call tries the batch again."""
        with self._lock:
            try:
                return self._loader.next()
            except CancelledError:
                pass
            raise self._source.errors.pop()

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        epoch = self.epoch
        while self.epoch == epoch:
            yield self.next()

    def __len__(self) -> int:
        return self._loader.batches_per_epoch()

    @property
    def epoch(self) -> int:
        """That of the next batch, from 0."""
        return self._loader.epoch()

    def stop(self) -> None:
        """Waits for the source to return, ends the thread, and drops what was made ahead. `next` starts it again."""
        with self._lock:
            self._loader.stop()

    def state(self) -> dict[str, Tensor]:
        """The seed, the epoch, the place in it and the number of examples: the tensors themselves."""
        return self._loader.state()


loaders: weakref.WeakSet[Loader] = weakref.WeakSet()


@atexit.register
def stop_loaders() -> None:
    """Their threads call Python and read its memory, so they end while the interpreter is whole."""
    for loader in list(loaders):
        loader.stop()
