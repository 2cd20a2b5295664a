"""The ops as functions: their arguments, results and errors."""

import inspect
import pickle

import numpy as np
import pytest

import ranvier as rv


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("name", rv.op_names())
def test_every_op_is_a_documented_function_with_its_options(name):
    function = getattr(rv, name)
    parameters = inspect.signature(function).parameters
    keywords = {key: value.default for key, value in parameters.items() if value.kind is value.KEYWORD_ONLY}
    keywords.pop("out", None)
    assert list(keywords) == list(rv.Op(name).options)
    assert rv.Op(name, **keywords) == rv.Op(name)
    assert all(f"    {parameter}: " in function.__doc__ for parameter in parameters)
    assert pickle.loads(pickle.dumps(function)) is function


def test_inputs_go_by_position_or_by_name():
    x, w, b = ones(1, 2, 5, 5), ones(3, 2, 3, 3), np.arange(3, dtype=np.float32)
    for y in (rv.conv(x, w, b), rv.conv(bias=b, weight=w, input=x)):
        assert y[0, :, 0, 0].tolist() == [18, 19, 20]


@pytest.mark.parametrize("stride", [2, (2, 2), [2], np.int64(2), np.array([2, 2]), (np.int32(2), 2)])
def test_an_option_per_axis_takes_any_integers(stride):
    assert rv.conv(ones(1, 1, 5, 5), ones(1, 1, 1, 1), stride=stride).shape == (1, 1, 3, 3)


def test_enumerators_are_strings_and_types_may_be_numpys():
    assert rv.copy(ones(2, 3, 4, 5), layout="channels_last").strides == (60, 1, 15, 3)
    a = np.full((2, 3), 2, np.int8)
    for dtype in ("i32", np.int32, np.dtype("int32")):
        y = rv.quantized_matmul(a, a.T, output_dtype=dtype)
        assert (y.dtype, y.tolist()) == (np.int32, [[12, 12], [12, 12]])


def test_several_outputs_are_a_tuple_and_any_may_be_given():
    mean = rv.empty((2, 1))
    results = rv.layer_norm(np.float32([[1, 3], [2, 6]]), out=(None, mean))
    assert [result.shape for result in results] == [(2, 2), (2, 1), (2, 1)]
    assert results[1] is mean
    assert mean.tolist() == [[2], [4]]


def test_out_is_written_in_place_whatever_its_strides():
    memory = np.zeros(6, np.float32)
    rv.relu(np.float32([1, -2, 3]), out=memory[::-2])
    assert memory.tolist() == [0, 3, 0, 0, 0, 1]


def test_lists_are_sequences_and_an_op_without_outputs_returns_none():
    assert rv.concat([ones(1), rv.zeros(2)]).tolist() == [1, 0, 0]
    parameters = [ones(2), ones(1)]
    assert rv.sgd(rv.full(1, 0.25), parameters, (ones(2), 2 * ones(1))) is None
    assert [parameter.tolist() for parameter in parameters] == [[0.75, 0.75], [0.5]]


def test_a_list_of_outputs_is_a_list_however_long_and_any_may_be_given():
    x = np.arange(12, dtype=np.float32)
    (only,) = whole = rv.split(x, parts=1)
    assert isinstance(whole, list)
    assert only.tolist() == x.tolist()
    assert [part.item() for part in rv.split(x, sizes=[1] * 12)] == x.tolist()
    given, memory = rv.empty(2), np.zeros(9, np.float32)
    parts = rv.split(x, sizes=(1, 2, 9), out=[None, given, memory])
    assert parts[1] is given
    assert [parts[0].tolist(), given.tolist(), memory.tolist()] == [[0], [1, 2], x[3:].tolist()]
    assert [part.shape for part in rv.Primitive(rv.Op("split", parts=2))(x)] == [(6,), (6,)]


def test_an_optional_output_is_returned_only_when_there_is_one():
    inputs = ones(1, 2), np.array([[0, 0]]), ones(1, 2)
    assert rv.embedding_bag_backward(*inputs, mode="sum").tolist() == [[2, 2]]
    gradients = rv.embedding_bag_backward(*inputs, None, ones(1, 2), mode="sum")
    assert [gradient.tolist() for gradient in gradients] == [[[2, 2]], [[2, 2]]]


@pytest.mark.parametrize("weights", [(0.5, 2), [0.5, 2.0], np.float32([0.5, 2]), (np.float32(0.5), np.int8(2))])
def test_a_list_of_reals_takes_any_numbers(weights):
    assert rv.weighted_sum([ones(1), 3 * ones(1)], weights=weights).tolist() == [6.5]
    assert rv.Op("weighted_sum", weights=weights).options["weights"] == (0.5, 2.0)


@pytest.mark.parametrize("weight", [2, 2.0, np.float32(2)])
def test_one_number_is_a_list_of_one_real(weight):
    assert rv.weighted_sum([ones(1)], weights=weight).tolist() == [2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rv.conv(ones(1, 3, 8, 8), ones(4, 4, 3, 3)), ValueError, r"conv: weight \[4,4,3,3\] expects 4"),
        (lambda: rv.add(ones(2), np.ones(2)), TypeError, "add: .*f64"),
        (lambda: rv.relu([1.0]), TypeError, "relu: input must be a Tensor, .* not list"),
        (lambda: rv.relu(None), ValueError, "relu: .*input"),
        (lambda: rv.relu(np.ones(2, np.complex64)), TypeError, "relu: input: the type is complex64"),
        (lambda: rv.relu(ones(2), out=ones(3)), ValueError, "relu: "),
        (lambda: rv.relu(ones(2), out=[ones(2), ones(2)]), ValueError, "relu: "),
        (lambda: rv.sum(ones(2), axis=0), TypeError, "unexpected keyword argument 'axis'"),
        (lambda: rv.sum(ones(2), 0), TypeError, "positional"),
        (lambda: rv.sum(ones(2), axes=0.5), TypeError, "sum: axes is '0.5'"),
        (lambda: rv.sum(ones(2), axes=[0.5]), TypeError, "sum: axes must be an integer, not float"),
        (lambda: rv.sum(ones(2), axes=2**70), ValueError, "sum: axes does not fit"),
        (lambda: rv.sum(ones(2), axes={0}), TypeError, "sum: axes must be .* not set"),
        (lambda: rv.copy(ones(2), layout="nhwc"), ValueError, "one of contiguous, channels_last"),
        (lambda: rv.concat(ones(2, 2)), TypeError, "concat: inputs must be a list"),
        (lambda: rv.concat([]), ValueError, "at least one"),
        (lambda: rv.split(ones(2), parts=1, out=[ones(2), ones(2)]), ValueError, "split: 2 outputs were given"),
        (lambda: rv.weighted_sum([ones(1)], weights=["1"]), TypeError, "weighted_sum: weights must be .* numbers"),
        (lambda: rv.weighted_sum([ones(1)], weights="1"), TypeError, "weighted_sum: weights is '1'"),
        (lambda: rv.sgd(ones(1), [ones(2)] * 2, [ones(2)] * 4), ValueError, "gradients has 4 tensors"),
        (lambda: rv.cross_entropy(ones(1, 3), np.array([3])), ValueError, "label"),
        (lambda: rv.Op("convolve"), ValueError, "there is no op 'convolve'"),
        (lambda: rv.Op("conv", strides=2), ValueError, "there is no option 'strides'"),
        (lambda: rv.empty(1 << 20, engine=rv.Engine(threads=1, memory_limit=1000)), MemoryError, "limit"),
    ],
)
def test_a_bad_call_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_optimisers_return_rounded_parameters_and_take_a_random_state() -> None:
    rate, gradient = rv.full(1, 2**-10), rv.cast(rv.full(1000, 1), dtype="bf16")
    master, weight = rv.full(1000, 1), rv.cast(rv.full(1000, 1), dtype="bf16")
    for _ in range(4):
        assert rv.sgd(rate, [master], [gradient], output_dtype="bf16", out=[weight])[0] is weight
    assert rv.max(weight).item() == 1 - 2**-8
    assert rv.sgd(rate, [weight], [gradient], random_state=np.array([1, 0], np.int64)) is None
    assert (rv.min(weight).item(), rv.max(weight).item()) == (1 - 2**-7, 1 - 2**-8)
