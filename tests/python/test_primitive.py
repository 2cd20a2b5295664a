"""Primitives and engines."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ranvier as rv


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def test_constants_are_a_snapshot_and_the_epilogue_takes_the_last_input():
    x, w, b, residual = whole_numbers(5, 3), whole_numbers(3, 4), whole_numbers(4), whole_numbers(5, 4)
    expected = np.maximum(2 * (x @ w + b) + residual, 0)
    layer = rv.Primitive("matmul", constants=[w, b], epilogue=[rv.Op("scale", scale=2), "add", "relu"])
    w[...] = 0
    np.testing.assert_array_equal(layer(x, residual), expected)
    np.testing.assert_array_equal(layer(x[:2], residual[:2]), expected[:2])


def test_accumulating_adds_to_the_callers_output():
    x, total = whole_numbers(3, 3), rv.full((3, 3), 1)
    layer = rv.Primitive("matmul", accumulate=True)
    assert layer(x, x, out=total) is total
    np.testing.assert_array_equal(total, x @ x + 1)
    with pytest.raises(ValueError, match="to accumulate into"):
        layer(x, x)


def test_a_call_is_planned_without_data_and_run_in_the_callers_memory():
    x, w = whole_numbers(1, 8, 9, 9), whole_numbers(16, 8, 3, 3)
    op = rv.Op("conv", stride=2)
    layer = rv.Primitive(op, constants=[w])
    assert (layer.op, layer.engine, layer.op.options["stride"]) == (op, rv.Engine.current(), (2,))
    assert layer.output_specs([rv.TensorSpec((-1, 8, 9, 9))])[0].shape == (-1, 16, 4, 4)
    plan = layer.explain([rv.TensorSpec(x.shape)])
    assert plan.outputs == layer.output_specs([x]) == [rv.TensorSpec((1, 16, 4, 4), "f32", (256, 16, 4, 1))]
    assert plan.kernel in repr(plan)
    layer.prepare([x])
    y = np.full((1, 16, 4, 4), np.nan, np.float32)
    layer.run(rv.Stream.current(), [x], [y], scratch=np.empty(plan.scratch_bytes, np.uint8))
    np.testing.assert_array_equal(y, rv.conv(x, w, stride=2))


def test_lists_must_be_equally_long():
    step, parameter = rv.Primitive("sgd"), rv.zeros(1)
    step(rv.full(1, 0.5), [parameter], [rv.full(1, 2)], [None])
    assert parameter.item() == -1
    with pytest.raises(ValueError, match="equally long"):
        step(rv.full(1, 0.5), [parameter], [parameter] * 2, [])


def test_threads_share_a_primitive():
    w = whole_numbers(64, 64)
    layer = rv.Primitive("matmul", constants=[w])
    inputs = [whole_numbers(rows, 64) for rows in range(1, 65)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(layer, inputs), strict=True):
            np.testing.assert_array_equal(y, x @ w)


def test_an_engine_has_its_own_threads_instructions_and_memory():
    engine = rv.Engine(threads=3, max_isa="portable")
    assert (engine.kind, engine.threads, engine.isa) == ("cpu", 3, "portable")
    y = rv.relu(rv.zeros(1000, engine=engine))
    assert y.engine == engine != rv.Engine.current()
    assert engine.memory_usage().in_use >= 4000
    del y
    engine.release_cached_memory()
    assert (engine.memory_usage().in_use, engine.memory_usage().cached) == (0, 0)
    with pytest.raises(ValueError, match="mmx"):
        rv.Engine(max_isa="mmx")


def test_only_a_loaded_library_can_lend_its_openmp_threads():
    with pytest.raises(ValueError, match=r"openmp is 'libabsent\.so', which is not a library that has been loaded"):
        rv.Engine(openmp="libabsent.so")
    with pytest.raises(rv.UnsupportedError, match="uses no OpenMP runtime"):
        rv.Engine(openmp="libc.so.6")


def test_a_slow_call_is_logged_or_refused():
    lines = []
    lenient = rv.Engine(threads=1, strict=False, verbose=False, log=lambda *line: lines.append(line))
    assert rv.relu(rv.full(2, -1, "f64", engine=lenient)).tolist() == [0, 0]
    assert [(level, "slow reference" in line) for level, line in lines] == [("warning", True)]
    with pytest.raises(ValueError, match="no kernel"):
        rv.relu(rv.zeros(2, "f64", engine=rv.Engine(threads=1, strict=True)))
