"""Tensors, programs, gradients, modules and files on a GPU engine. They keep to a few kernels."""

import ctypes
import gc
import pickle

import numpy as np
import pytest
from gpu_engine import KIND, dear, fetch, shared_engine

import ranvier as rv
from ranvier import nn

X = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def gpu():
    return shared_engine()


@pytest.fixture
def stream(gpu):
    with rv.Stream(gpu) as entered:
        yield entered


def test_arrays_are_copied_to_the_device_only_when_asked(gpu):
    x = rv.asarray(X, engine=gpu)
    assert x.engine == gpu
    assert rv.asarray(x) is x
    assert np.array_equal(fetch(rv.relu(x)), np.maximum(X, 0))
    assert rv.asarray(x, engine=rv.Engine.current()).numpy().tolist() == x.tolist() == X.tolist()
    assert pickle.loads(pickle.dumps(x)).numpy().tolist() == X.tolist()
    for read in (x.numpy, lambda: np.asarray(x)):
        with pytest.raises(ValueError, match=rf"on the {KIND} engine.*to\('cpu'\)"):
            read()
    with pytest.raises(ValueError, match="b is on the cpu engine"):
        x + X
    with pytest.raises(ValueError, match="asarray copies it"):
        rv.from_dlpack(X, engine=gpu)


@pytest.mark.usefixtures("stream")
def test_new_tensors_are_the_current_engines(gpu):
    made = [rv.asarray(X), rv.asarray([1.5]), rv.asarray(X.astype(np.float64), "f32"), rv.full(2, 3), nn.Parameter(X)]
    assert [tensor.engine for tensor in made] == [gpu] * len(made)
    made[0][1] = [1, 2, 3, 4]
    assert made[0].tolist() == [X[0].tolist(), [1, 2, 3, 4], X[2].tolist()]
    with pytest.raises(ValueError, match="input is on the cpu engine"):
        rv.relu(X)
    assert rv.borrow(X.ctypes.data, rv.TensorSpec(X.shape)).engine.kind == "cpu"


def test_buffers_and_queues_can_be_borrowed(gpu):
    x = rv.asarray(X, engine=gpu)
    handle, offset = x[1].native_memory()
    row = rv.borrow(handle, rv.TensorSpec(4), engine=gpu, byte_offset=offset, owner=x)
    with rv.Stream.borrow(gpu, rv.Stream.default_for(gpu).native_handle):
        rv.relu(row, out=row)
    assert x.tolist() == [X[0].tolist(), [0, 0, 0, 1], X[2].tolist()]
    assert rv.Stream.current().native_handle == 0


def test_dlpack_shares_the_devices_memory(gpu):
    x = rv.asarray(X, engine=gpu)
    assert x.__dlpack_device__() == ({"cuda": 2, "opencl": 4}[KIND], 0)
    row = rv.from_dlpack(x[1], engine=gpu)
    assert row.native_memory() == x[1].native_memory()
    assert row.tolist() == X[1].tolist()
    assert np.array_equal(np.from_dlpack(x, device="cpu"), X)
    with pytest.raises(BufferError, match="without a copy"):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(BufferError, match="stream must be None"):
        x.__dlpack__(stream=0)
    with pytest.raises(ValueError, match="needs an engine of that device"):
        rv.from_dlpack(x)


def test_cuda_memory_is_never_taken_for_the_hosts():
    class OnCuda:
        def __dlpack__(self, **_):
            capsule = X.__dlpack__()
            contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            address = contents(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            ctypes.c_int32.from_address(address + ctypes.sizeof(ctypes.c_void_p)).value = 2
            return capsule

    with pytest.raises(ValueError, match="on CUDA device 0"):
        rv.relu(OnCuda())


def test_dlpack_orders_pytorchs_cuda_streams_and_ours(gpu):
    if KIND != "cuda":
        pytest.skip("RANVIER_TEST_ENGINE=cuda runs it")
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    with torch.cuda.stream(torch.cuda.Stream()), rv.Stream(gpu):
        x = torch.zeros(1 << 26, device="cuda")
        for _ in range(50):
            x += 1
        y = rv.from_dlpack(x)
        for _ in range(50):
            y += 1
        assert torch.from_dlpack(y).min().item() == 100


def test_a_program_takes_its_constants_to_the_engine(gpu):
    graph = rv.trace(lambda x: rv.relu(x) + rv.relu(X[2] - 3), [rv.Port((None, 4))])
    program = graph.compile(gpu)
    assert program.memory_usage().constants >= X[2].nbytes
    for rows in (X, X[:1]):
        with rv.Stream(gpu):
            assert np.array_equal(fetch(program(rv.asarray(rows))), graph.compile(rv.Engine(threads=1))(rows.copy()))
    with pytest.raises(ValueError, match="'input_0' is on the cpu engine"):
        program(X)
    with pytest.raises(ValueError, match=f"'input_0' is on the {KIND} engine"):
        graph.compile()(rv.asarray(X, engine=gpu))
    with pytest.raises(ValueError, match="'output_0' is on the cpu engine"):
        program(rv.asarray(X, engine=gpu), out=X.copy())
    steps = []
    program(rv.asarray(X, engine=gpu), profile=steps.append)
    assert len(steps) == 1
    assert steps[0].seconds > 0


def test_variables_are_not_moved(gpu):
    with pytest.raises(ValueError, match=r"the variable f32\[3,4\] is on the cpu engine"):
        rv.trace(lambda x: x + X, [X], variables=[X]).compile(gpu)
    total = rv.asarray(X, engine=gpu)
    program = rv.trace(lambda: rv.copy(rv.relu(total)), [], variables=[total]).compile(gpu)
    total[...] = 2
    assert fetch(program()).tolist() == [[2] * 4] * 3


def test_constants_are_folded_where_they_are(gpu):
    weight = rv.asarray(X, engine=gpu)
    graph = rv.trace(lambda x: x + (weight + X), [X])
    program = graph.compile(gpu)
    assert str(program).count("add") == 1
    assert np.array_equal(fetch(program(weight)), 3 * X)
    assert np.array_equal(graph.compile()(X), 3 * X)


def test_8_bit_ops_are_not_made_for_a_gpu(gpu):
    scale = np.float32([0.5])
    weight = np.ones((4, 4), np.int8)
    graph = rv.trace(lambda x: rv.dequantize(x, scale) @ rv.dequantize(weight, scale), [rv.Port((3, 4), "i8")])
    assert "quantized_matmul" in str(graph.compile())
    assert "quantized_matmul" not in str(graph.compile(gpu))
    assert "weight_only_linear" in str(graph.compile(gpu))


@dear
def test_an_error_in_a_programs_data_comes_from_the_next_wait(stream):
    program = rv.trace(lambda rows: rv.index_select(X, rows), [rv.Port([1], "i64")]).compile()
    result = program(rv.asarray([3]))
    with pytest.raises(ValueError, match="index_select"):
        stream.wait()
    with pytest.raises(ValueError, match="has no values"):
        result.tolist()
    assert program(rv.asarray([2])).tolist() == [X[2].tolist()]


@pytest.mark.parametrize("inside", [False, True])
def test_a_gradient_flows_between_engines(gpu, inside):
    x = rv.asarray(X.copy()).set_requires_grad()
    shift = rv.asarray(X, engine=gpu).set_requires_grad()
    doubled = x + x
    with rv.Stream(gpu):
        y = doubled.to(gpu) + shift
        if inside:
            y.backward(rv.asarray(X))
    if not inside:
        y.to("cpu").backward(X)
    assert np.array_equal(x.grad, 2 * X)
    assert np.array_equal(fetch(shift.grad), X)


def test_files_are_read_and_written(gpu, tmp_path):
    rv.safetensors.save(tmp_path / "x", {"x": rv.asarray(X, engine=gpu).T})
    assert np.array_equal(fetch(rv.safetensors.load(tmp_path / "x", engine=gpu).tensors["x"]), X.T)


def test_a_loader_delivers_to_the_current_engine(gpu):
    for prefetch in (0, 2):
        with rv.Stream(gpu):
            loader = nn.Loader([X], batch_size=2, prefetch=prefetch)
            assert [fetch(batch).tolist() for (batch,) in loader] == [X[:2].tolist(), X[2:].tolist()]


@pytest.mark.usefixtures("gpu")
def test_a_generator_does_not_keep_its_engine():
    class Log:
        def __call__(self, *_):
            pass

        def __del__(self):
            ended.append(True)

    ended = []
    with rv.Stream.default_for(getattr(rv.Engine, KIND)(log=Log())):
        assert nn.generator().engine.kind == KIND
    gc.collect()
    rv.relu(X)  # References that other threads might hold are dropped by a later call.
    assert ended


def train(engine, compiled, folder):
    """The losses of a few steps, of which the last come after a checkpoint has been loaded into another network."""
    images = np.random.default_rng(0).standard_normal((24, 3, 8, 8), np.float32)
    losses = []
    with rv.Stream(engine):
        for seed in (1, 2):
            nn.seed(seed)
            layers = [nn.Conv(3, 8, (3, 3)), nn.BatchNorm(8), rv.relu, nn.Dropout(0.2), nn.Flatten(), nn.Linear(288, 3)]
            network = nn.Sequential(*layers)
            optimizer = nn.Optimizer(network.parameters(), "adam", 0.002)
            loader = nn.Loader([rv.asarray(images), np.arange(24) % 3], batch_size=8, shuffle=True)
            if losses:
                nn.load_checkpoint(folder / "run", model=network, optimizer=optimizer, loader=loader)

            def step(x, labels, network=network, optimizer=optimizer):
                loss = rv.cross_entropy(network(x), labels)
                loss.backward()
                optimizer.step()
                optimizer.clear_gradients()
                return loss

            run = rv.trace(step, [images[:8], np.arange(8)]).compile() if compiled else step
            losses += [run(*loader.next()).item() for _ in range(6)]
            nn.save_checkpoint(folder / "run", model=network, optimizer=optimizer, loader=loader)
    return losses


@dear
@pytest.mark.parametrize("compiled", [False, True])
def test_modules_train_as_on_the_cpu(gpu, compiled, tmp_path):
    losses = train(gpu, compiled, tmp_path)
    np.testing.assert_allclose(losses, train(rv.Engine(threads=1), compiled, tmp_path), rtol=1e-3)
    assert sum(losses[-3:]) < 0.8 * sum(losses[:3])  # Three steps are an epoch.
