"""The loader, whose thread calls Python."""

import gc
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

from ranvier import nn

EXAMPLES = np.arange(10)


def epoch_of(loader):
    return [batch[0].tolist() for batch in loader]


@pytest.mark.parametrize("prefetch", [0, 2])
def test_arrays_and_a_function_give_the_same_epochs(prefetch):
    options = {"batch_size": 4, "shuffle": True, "seed": 3, "prefetch": prefetch}
    arrays = nn.Loader([EXAMPLES, EXAMPLES[::-1]], **options)
    function = nn.Loader(lambda examples, epoch: examples + 100 * epoch, 10, **options)
    first, second = epoch_of(arrays), epoch_of(arrays)
    assert (len(arrays), arrays.epoch, list(map(len, first))) == (3, 2, [4, 4, 2])
    assert first != second
    assert sorted(np.concatenate(second)) == list(EXAMPLES)
    assert epoch_of(function) == first
    assert np.concatenate(epoch_of(function)).tolist() == (np.concatenate(second) + 100).tolist()
    forward, backward = arrays.next()
    assert (forward + backward).tolist() == [9] * 4


def test_a_loop_goes_on_where_the_last_one_stopped():
    loader = nn.Loader([EXAMPLES], batch_size=2, drop_last=True, rank=1, rank_count=2)
    assert next(iter(loader))[0].tolist() == [2, 3]
    loader.stop()
    assert (epoch_of(loader), epoch_of(loader)) == ([[6, 7]], [[2, 3], [6, 7]])


@pytest.mark.parametrize("prefetch", [0, 2])
def test_an_exception_comes_in_its_turn_and_the_batch_is_tried_again(prefetch):
    failures = [KeyError("unreadable")]

    def source(examples, epoch):
        if examples[0] == 1 and failures:
            raise failures.pop()
        return examples

    loader = nn.Loader(source, 3, prefetch=prefetch)
    loader.next()
    with pytest.raises(KeyError, match="unreadable"):
        loader.next()
    assert epoch_of(loader) == [[1], [2]]


def test_threads_that_share_a_loader_get_each_batch_once():
    loader, seen = nn.Loader(lambda examples, epoch: examples, 400), []
    threads = [threading.Thread(target=lambda: seen.extend([loader.next() for _ in range(100)])) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(batch[0].item() for batch in seen) == list(range(400))


@pytest.mark.parametrize("fails", [False, True])
def test_a_source_that_refers_to_its_loader_is_collected(fails):
    class Data:
        def __init__(self):
            self.loader, self.ahead = nn.Loader(self.batch, 10), threading.Event()

        def batch(self, examples, epoch):
            if examples[0] == 1:
                self.ahead.set()
                assert not fails
            return examples

    data, collected = Data(), threading.Event()
    data.loader.next()
    assert data.ahead.wait(30)
    weakref.finalize(data, collected.set)
    del data
    for _ in range(300):  # The source may be running.
        gc.collect()
        if collected.wait(0.01):
            break
    assert collected.is_set()


@pytest.mark.parametrize("ending", ["del loader", "pass"])
def test_a_loader_ends_while_its_source_is_running(ending):
    script = f"""
import time
from ranvier import nn

def source(examples, epoch):
    time.sleep(0.02)
    return examples

loader = nn.Loader(source, 100, prefetch=50)
loader.next()
{ending}
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60, check=False)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Loader(EXAMPLES), TypeError, "a list of tensors or a function"),
        (lambda: nn.Loader([EXAMPLES], 4), TypeError, "give batch_size by name"),
        (lambda: nn.Loader([EXAMPLES, EXAMPLES[1:]]), ValueError, "tensor 1 has 9 examples"),
        (lambda: nn.Loader([EXAMPLES], batch_size=0), ValueError, "batch_size"),
        (lambda: nn.Loader(print), TypeError, "example_count must be an integer"),
        (lambda: nn.Loader(lambda examples, epoch: None, 1).next(), TypeError, "must return tensors"),
        (lambda: nn.Loader(lambda examples, epoch: ["text"], 1).next(), TypeError, "a result of the source"),
    ],
)
def test_a_mistake_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
