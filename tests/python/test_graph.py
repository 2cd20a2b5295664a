"""Tracing, open sizes, and running a program."""

import copy
import signal
import threading

import numpy as np
import pytest

import ranvier as rv

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def compiled(function, *shapes, **options):
    return rv.trace(function, [rv.Port(shape) for shape in shapes], **options).compile()


def test_outputs_may_keep_their_layout_but_never_share_memory():
    def function(x):
        y = rv.conv(x, w)
        return y, y, x.permute(0, 1, 3, 2)

    w, x = floats(4, 3, 1, 1), floats(2, 3, 5, 6)
    graph = rv.trace(function, [x])
    first, second, turned = results = graph.compile(contiguous_outputs=False)(x)
    assert (first.has_layout("channels_last"), turned.strides) == (True, (90, 30, 1, 6))
    assert not np.shares_memory(first.numpy(), second.numpy())
    assert not np.shares_memory(turned.numpy(), x)
    for found, expected in zip(results, graph.compile()(x), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_traced_network_serves_any_size():
    w, b = floats(4, 3, 3, 3), floats(4)

    def network(x):
        return rv.mean(rv.relu(rv.conv(x, w, b, padding=1)), axes=(2, 3))

    graph = rv.trace(network, [rv.Port(("batch", 3, None, None), name="image")], output_names=["features"])
    assert [(port.name, port.shape, port.dtype) for port in graph.inputs] == [("image", ("batch", 3, None, None), "f4")]
    assert (graph.outputs[0].name, graph.outputs[0].shape[1]) == ("features", 4)
    assert "relu" in str(graph)
    assert graph.to_graphviz().startswith("digraph")
    program = graph.compile()
    for shape in [(1, 3, 5, 5), (2, 3, 9, 4)]:
        x = floats(*shape)
        np.testing.assert_allclose(program(x), network(x), rtol=1e-5, atol=1e-6)


def assigned(x):
    y = rv.zeros((x.shape[0] + 2, 6))
    y[1:-1] = x
    y[0, :2] = 7
    y *= 2
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(x.shape[0] * 2, x.shape[1] // 2),
        lambda x: x.view(x.size),
        lambda x: x[x.shape[0] // 2 :, None, ::-2],
        lambda x: x[-(2**55) : 2**70],
        lambda x: x[x.shape[0] - 1] + x[-x.shape[0]] + x[np.int64(7) % x.shape[0], 2],
        lambda x: x[: rv.Size.minimum(x.shape[0], 4)][:, : rv.Size.maximum(2, x.shape[0] % 4)],
        lambda x: x[0].broadcast_to((1 + x.shape[0], 6)),
        lambda x: rv.concat([x, rv.full((x.shape[0], 1), 3)], axis=1),
        lambda x: rv.top_k(x, k=x.shape[0] - 1, axis=0)[0],
        lambda x: rv.pad(x, padding=(x.shape[0], 0)),
        lambda x: rv.sum(x, axes=0) / x.shape[0] + x.shape[0] * x[0],
        lambda x: rv.asarray(x.shape, "i32") * 2 + x.shape[0],
        lambda x: 1 / (2 - abs(-x) ** 2 * 0.01) @ x.T,
        lambda x: (x > 0) & ~(rv.cast(x, dtype="i32") // 2 == 1),
        lambda x: rv.asarray(x, "f64"),
        lambda x: rv.concat(list(x.T), axis=0),
        assigned,
    ],
)
def test_a_function_gives_the_same_traced_as_called(function):
    program = compiled(function, (None, 6))
    for rows in (3, 8):
        x = floats(rows, 6)
        np.testing.assert_allclose(program(x), function(rv.asarray(x)), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    "read",
    [
        *(np.asarray, np.from_dlpack, bool, float, int, copy.copy),
        *(rv.Tensor.numpy, rv.Tensor.item, rv.Tensor.tolist),
        lambda x: x.strides,
        lambda x: x.has_layout("contiguous"),
        lambda x: x.as_strided(1, 1),
    ],
)
@pytest.mark.parametrize("shape", [(1,), (None, None)])
def test_a_traced_tensor_cannot_be_read(read, shape):
    with pytest.raises(ValueError, match="traced"):
        compiled(read, shape)


@pytest.mark.parametrize(
    "use",
    [
        *(len, list),
        lambda x: range(x.shape[0]),
        lambda x: float(x.shape[0]),
        lambda x: x if x.shape[0] else -x,
        lambda x: x if x.shape[0] == 1 else -x,
        lambda x: x if x.shape[0] < x.shape[1] else -x,
        lambda x: min(x.shape[0], 3),
        lambda x: rv.scale(x, scale=x.shape[0]),
        lambda x: x.permute(x.shape[0], 0),
        lambda x: rv.sum(x, axes=x.shape[0]),
        lambda x: rv.cast(x, dtype="bf16") / x.shape[0],
    ],
)
def test_an_open_size_is_never_guessed(use):
    with pytest.raises(TypeError, match="open"):
        compiled(use, (None, None))


def test_a_traced_tensor_describes_itself():
    def function(x, y):
        assert (x.shape, x.ndim, x.dtype, len(x.T)) == (y.shape, 2, "f4", 3)
        assert (repr(x.shape), x.spec.shape) == ("(?, 3)", (-1, 3))
        assert repr(x).startswith("f32[?,3]")
        assert rv.Primitive("relu").output_specs([x])[0].shape == (-1, 3)
        return x + y

    program = compiled(function, ("n", 3), ("n", 3))
    with pytest.raises(ValueError, match="input_1"):
        program(floats(2, 3), floats(1, 3))


def test_open_options_are_printed_by_name():
    graph = rv.trace(lambda x: rv.pad(x, padding=x.shape[0], padding_end=x.shape[0]), [rv.Port(["n"])])
    assert "pad(padding=[n], padding_end=[n])" in str(graph)


def test_what_escapes_a_trace_is_refused():
    kept = []
    compiled(lambda x: kept.append(x) or x + 1, (None,))
    (x,) = kept
    assert "f32" in repr(x)
    uses = [rv.relu, np.asarray, lambda x: x[1:], lambda x: x.shape[0] + 1, lambda x: rv.zeros(x.shape)]
    for use in [*uses, compiled(rv.relu, (None,)), lambda x: compiled(lambda y: y + x, (None,))]:
        with pytest.raises(ValueError, match="trace"):
            use(x)


def test_an_exception_of_the_function_ends_the_trace():
    with pytest.raises(ZeroDivisionError):
        compiled(lambda x: rv.relu(x) * (1 / 0), (2,))
    with pytest.raises(TypeError, match="a result of the function"):
        compiled(lambda x: {"y": x}, (2,))
    assert rv.relu(np.float32([-1, 2])).tolist() == [0, 2]


def test_constants_are_copied_but_variables_and_what_is_written_stay_live():
    constant, variable, total = np.float32([1]), np.float32([10]), np.float32([0])

    def function(x):
        rv.add(total, x * constant * variable, out=total)

    program = compiled(function, (1,), variables=[variable])
    assert total == 0
    constant[0], variable[0] = 5, 20
    assert program(np.float32([1])) is None
    program(np.float32([2]))
    assert total == 60


def test_results_are_returned_as_an_ops_are():
    program = rv.trace(lambda x: (x + 1, x * 2), [floats(2)]).compile()
    given = rv.zeros(2)
    first, second = program(np.float32([1, 2]), out=[None, given])
    assert (first.tolist(), second is given, given.tolist()) == ([2, 3], True, [2, 4])
    with pytest.raises(TypeError, match="input_0"):
        program(np.zeros(2, np.uint16))
    with pytest.raises(TypeError, match="input_0"):
        program(None)


def test_a_profile_shows_the_passes_at_work():
    w = floats(8, 8)
    graph = rv.trace(lambda x: rv.relu(rv.linear(x, w)), [rv.TensorSpec((-1, 8))])
    fused, plain = [], []
    graph.compile()(floats(4, 8), profile=fused.append)
    graph.compile(disabled_passes=rv.pass_names())(floats(4, 8), profile=plain.append)
    assert [step.op for step in plain[:2]] == ["linear", "relu"]
    (step,) = fused
    assert ("relu" in step.op, step.outputs[0].shape) == (True, (4, 8))
    assert step.flops >= 2 * 4 * 8 * 8
    assert step.kernel
    assert step.seconds > 0
    with pytest.raises(ValueError, match="juggling"):
        graph.compile(disabled_passes=["juggling"])


def test_memory_is_reported_released_and_limited():
    w = floats(64, 64)
    engine = rv.Engine(memory_limit=1 << 22)
    program = rv.trace(lambda x: rv.softmax(x @ w) @ w, [rv.Port((None, 64))]).compile(engine)
    program(floats(256, 64))
    assert program.memory_usage().constants >= w.nbytes
    assert program.memory_usage().arenas >= 256 * 64 * 4
    program.release_memory()
    assert program.memory_usage().arenas == 0
    with pytest.raises(MemoryError):
        program(floats(1 << 15, 64))
    assert program(floats(1, 64)).engine == engine


class Counted:
    """A program that takes minutes on a large input, and counts its layers."""

    LAYERS = 2000

    def __init__(self):
        self.done = rv.zeros(1, "i64")
        self.program = compiled(self.function, ("n", "n"))
        self.large = np.eye(1500, dtype=np.float32)

    def function(self, x):
        y = x
        for _ in range(self.LAYERS):
            y = y @ x
            self.done += 1
        return y

    def check_stopped_early_and_usable(self):
        assert 0 < self.done.item() < self.LAYERS
        assert self.program(np.float32([[-1]])).item() == -1


def test_ctrl_c_stops_a_run_while_other_threads_go_on():
    counted = Counted()

    def interrupt():
        while counted.done.item() == 0:
            pass
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Thread(target=interrupt, daemon=True)
    thread.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            counted.program(counted.large)
    finally:
        signal.signal(signal.SIGINT, previous)
    thread.join()
    counted.check_stopped_early_and_usable()


def test_the_caller_can_cancel_a_run():
    counted = Counted()
    with pytest.raises(rv.CancelledError):
        counted.program(counted.large, cancelled=lambda: counted.done.item() > 0)
    counted.check_stopped_early_and_usable()


def test_threads_share_a_program():
    w = floats(16, 16)
    program = compiled(lambda x: rv.softmax(x @ w) @ w, (None, 16))
    inputs = [floats(rows, 16) for rows in (1, 7, 40, 300)]
    expected = [program(x).numpy() for x in inputs]
    agreed = []

    def work(x, wanted):
        agreed.append(all(np.array_equal(program(x), wanted) for _ in range(50)))

    threads = [threading.Thread(target=work, args=pair) for pair in zip(inputs, expected, strict=True)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert agreed == [True] * 4
