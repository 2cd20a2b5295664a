"""Streams, the GIL, and what must not deadlock or crash."""

import faulthandler
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

import ranvier as rv


@pytest.fixture(autouse=True)
def end_a_deadlock():
    faulthandler.dump_traceback_later(300, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


def test_work_runs_in_order_and_in_the_background():
    gate, seen, x = threading.Event(), [], rv.full(1, 1)
    with rv.Stream() as stream:
        assert rv.Stream.current() == stream
        stream.submit(gate.wait)
        x *= 3
        stream.submit(lambda: seen.append(x.item()))
        x += 1
    assert rv.Stream.current() == rv.Stream.default_for(stream.engine)
    event = stream.record()
    assert not event.done()
    gate.set()
    event.wait()
    assert (event.done(), seen, x.item()) == (True, [3], 4)


@pytest.mark.parametrize("read", [rv.Tensor.numpy, np.from_dlpack, np.asarray, float, repr, rv.Tensor.tolist])
def test_reading_waits_for_the_writer_without_the_gil(read):
    x = np.zeros((), np.float32)
    with rv.Stream() as stream:
        stream.submit(lambda: threading.Event().wait(0.02) or x.fill(7))
        y = rv.relu(x)
    assert "7" in str(read(y))


def test_an_event_orders_two_streams():
    gate, order, first, second = threading.Event(), [], rv.Stream(), rv.Stream()
    first.submit(lambda: gate.wait() and order.append(1))
    second.wait_for(first.record())
    second.submit(lambda: order.append(2))
    gate.set()
    second.wait()
    assert order == [1, 2]


def test_the_next_wait_raises_an_error_and_the_work_behind_it_is_skipped():
    error, ran = KeyError("mine"), []

    def fail():
        raise error

    with rv.Stream() as stream:
        stream.submit(fail)
        stream.submit(lambda: ran.append("skipped"))
        with pytest.raises(KeyError) as caught:
            stream.wait()
        assert caught.value is error
        rv.cross_entropy(rv.zeros((1, 3)), np.array([5]))
        with pytest.raises(ValueError, match="label"):
            stream.wait()
        stream.submit(lambda: ran.append("again"))
        stream.wait()
    assert ran == ["again"]


@pytest.mark.parametrize("borrow", [rv.asarray, rv.from_dlpack])
def test_queued_work_keeps_borrowed_memory_and_then_lets_it_go(borrow):
    gate, array = threading.Event(), np.full(4, 2, np.float32)
    alive = weakref.ref(array)
    with rv.Stream() as stream:
        stream.submit(gate.wait)
        y = rv.sum(borrow(array))
    del array
    kept = alive() is not None
    gate.set()
    stream.wait()
    assert (kept, alive(), y.item()) == (True, None, 8)


def test_dropping_a_stream_finishes_its_python_functions():
    done, stream = [], rv.Stream()
    for i in range(200):
        with stream:
            rv.relu(np.ones(3, np.float32))
        stream.submit(lambda i=i: done.append(i))
    del stream
    assert done == list(range(200))


def test_a_stream_is_left_only_in_the_order_it_was_entered():
    with rv.Stream() as outer, rv.Stream(), pytest.raises(ValueError, match="entered last"):
        outer.__exit__(None, None, None)


def test_another_thread_runs_while_an_op_does():
    x, go, ran = rv.zeros((256, 256)), threading.Event(), []
    thread = threading.Thread(target=lambda: go.wait() and ran.append(True))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now this thread keeps the GIL until something releases it.
    try:
        thread.start()
        go.set()
        assert any(rv.matmul(x, x) is not None and ran for _ in range(20_000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


QUEUED = """
stream = rv.Stream()
stream.submit(lambda: time.sleep(0.1))
with stream:
    kept = [rv.relu(np.ones(9, "f4")) for _ in range(100)]
stream.submit(lambda: print("finished"))
"""
FAILED = """
stream = rv.Stream()
stream.submit(lambda: 1 / 0)
"""
DAEMONS = """
def work():
    while True:
        rv.relu(np.ones(9, "f4"))
for _ in range(2):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.05)
print("finished")
"""
NEVER_LEFT = """
stream = rv.Stream().__enter__()
stream.submit(lambda: print("finished"))
"""


@pytest.mark.parametrize(
    ("program", "expected"),
    [(QUEUED, "finished"), (FAILED, "ZeroDivisionError"), (DAEMONS, "finished"), (NEVER_LEFT, "finished")],
    ids=["queued", "failed", "daemons", "never left"],
)
def test_the_interpreter_exits_cleanly(program, expected):
    command = [sys.executable, "-c", "import threading, time, numpy as np, ranvier as rv" + program]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 0, result.stderr
    assert expected in result.stdout + result.stderr
