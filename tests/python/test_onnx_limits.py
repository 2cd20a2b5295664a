"""Models of a few bytes that ask for much: each is refused, or its work is left to the run."""

import numpy as np
import pytest
from onnx_text import floats, ints, parse, session

import ranvier
import ranvier.onnx

ONES = "ConstantOfShape<value = int64[1] {1}>"


def loaded(text, opset=18, **initializers):
    with ranvier.Stream(ranvier.Engine(memory_limit=16 << 20)):
        return ranvier.onnx.load(parse(text, opset, **initializers).SerializeToString())


def test_a_sum_of_a_huge_constant_is_left_to_the_run():
    graph = loaded("g () => (float y) { c = ConstantOfShape(n)  y = ReduceSum<keepdims = 0>(c) }", n=ints([1 << 43]))
    assert "sum" in str(graph.compile())


@pytest.mark.parametrize("node", ["Gather(x, c)", "GatherND(x, c)", "Unique(c)", "Reshape(x, c)"])
def test_no_loop_goes_over_a_huge_constant_while_a_model_loads(node):
    shape = [1 << 40, 2] if "ND" in node else [1 << 40]
    graph = loaded(f"g (float[2,3] x) => (y) {{ c = {ONES}(n)  y = {node} }}", n=ints(shape))
    assert len(graph.outputs) == 1


def test_a_large_broadcast_constant_still_gives_its_result():
    model = parse(f"g () => (y, counts) {{ c = {ONES}(n)  y, a, b, counts = Unique(c) }}", n=ints([100_000]))
    assert [y.tolist() for y in session(model).run(None, {})] == [[1], [100_000]]


def test_a_list_of_numbers_has_a_limit():
    with pytest.raises(ranvier.UnsupportedError, match=r"most is 2\^20"):
        loaded("g (float[2] x) => (y) { y = Reshape(x, c) }", c=np.ones((1 << 20) + 1, np.int64))


@pytest.mark.parametrize("sizes", ["6917529027641081853,4", "n,4294967296,4294967296"])
def test_declared_sizes_have_a_limit(sizes):
    with pytest.raises(ValueError, match="too large"):
        loaded(f"g (float[{sizes}] x) => (y) {{ y = Reshape(x, s) }}", s=ints([-1]))


def test_a_window_has_a_limit_and_counts_as_the_engines_memory():
    with pytest.raises(ValueError, match=r"from 1 to 2\^24"):
        loaded("g () => (y) { y = HannWindow(n) }", n=ints((1 << 24) + 1))
    with pytest.raises(MemoryError):
        loaded("g () => (y) { y = HannWindow(n) }", n=ints(1 << 24))


def test_antialiasing_has_a_limit():
    text = 'g (float[1025] x) => (y) { y = Resize<mode = "linear", antialias = 1>(x, , , s) }'
    with pytest.raises(ranvier.UnsupportedError, match="at most 1024 times"):
        loaded(text, s=ints([1]))


@pytest.mark.parametrize(("mode", "ratio"), [("avg", (1 << 19) + 1), ("max", (1 << 11) + 1)])
def test_a_regions_samples_have_a_limit(mode, ratio):
    text = f'g () => (y) {{ y = RoiAlign<mode = "{mode}", sampling_ratio = {ratio}, output_width = 2>(x, r, i) }}'
    with pytest.raises(ValueError, match="samples"):
        loaded(text, x=floats(1, 1, 2, 2), r=np.float32([[0, 0, 1, 1]]), i=ints([0]))
