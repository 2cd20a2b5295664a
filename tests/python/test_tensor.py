"""Making, viewing, indexing and printing tensors, and their operators. NumPy is the judge."""

import copy
import operator
import pickle

import numpy as np
import pytest

import ranvier as rv

KEYS = [1, -1, (), ..., None, np.int64(1), np.s_[1:], np.s_[::-1], np.s_[9:], np.s_[-9:9:2], np.s_[0, 1, 2]]
KEYS += [np.s_[..., 0], np.s_[:, None, ..., 3:0:-2, None], np.s_[1, ..., -1], np.s_[:, :: -(10**30)]]


def numbers():
    return np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 5


def assert_same(tensor, expected):
    assert isinstance(tensor, rv.Tensor)
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)


def test_new_tensors_have_the_type_layout_and_values_asked_for():
    assert_same(rv.zeros((2, 3)), np.zeros((2, 3), np.float32))
    assert_same(rv.full(2, 2**62 + 1, np.int64), np.full(2, 2**62 + 1))
    assert_same(rv.full((), 1.5, "f16"), np.float16(1.5))
    assert_same(rv.asarray([[1.0, 2]]), np.float32([[1, 2]]))
    assert_same(rv.asarray([1, 2]), np.int64([1, 2]))
    assert_same(rv.asarray(np.float64([1.5]), "f32"), np.float32([1.5]))
    tensor = rv.empty((2, 3, 4, 5), "bf16", layout="channels_last")
    assert (tensor.strides, tensor.ndim, tensor.size, tensor.dtype.name) == ((60, 1, 15, 3), 4, 120, "bfloat16")
    assert tensor.has_layout("channels_last")
    assert tensor.to("contiguous").strides == (60, 20, 5, 1)
    assert rv.asarray(tensor) is tensor


def test_views_match_numpys():
    array = numbers()
    tensor = rv.asarray(array)
    for view, expected in [
        (tensor.view(6, -1), array.reshape(6, 4)),
        (tensor.reshape((4, 6)), array.reshape(4, 6)),
        (tensor.permute(2, 0, 1), array.transpose(2, 0, 1)),
        (tensor.transpose(), array.swapaxes(1, 2)),
        (tensor.T, array.T),
        (tensor.unsqueeze(1), array[:, None]),
        (tensor.broadcast_to((5, 2, 3, 4)), np.broadcast_to(array, (5, 2, 3, 4))),
        (tensor.as_strided(3, 5, offset=1), array.ravel()[1:12:5]),
    ]:
        assert_same(view, expected)
        assert np.shares_memory(view.numpy(), array)
    assert_same(tensor.T.reshape(-1), array.T.ravel())


@pytest.mark.parametrize("key", KEYS, ids=repr)
def test_indexing_and_assignment_match_numpys(key):
    expected, tensor = numbers(), rv.asarray(numbers())
    assert_same(tensor[key], expected[key])
    for value in (7, np.array(-numbers()[key])):
        tensor[key] = expected[key] = value
        assert_same(tensor, expected)


def test_assignment_may_overlap_its_source():
    expected, tensor = numbers(), rv.asarray(numbers())
    for x in (expected, tensor):
        x[:, 1:] = x[:, :-1]
        x[0] += 2
        x[1] = [1, 2, 3, 4]
    assert_same(tensor, expected)


@pytest.mark.parametrize("apply", [operator.add, operator.sub, operator.mul, operator.lt, operator.ge, operator.eq])
@pytest.mark.parametrize("other", [3, -0.3, np.float32(2), np.float32([1, -2, 3, 0.1])], ids=repr)
def test_arithmetic_matches_numpys_on_either_side(apply, other):
    tensor = rv.asarray(numbers())
    assert_same(apply(tensor, other), apply(numbers(), other))
    assert_same(apply(other, tensor), apply(other, numbers()))
    assert_same(apply(tensor, tensor[0]), apply(numbers(), numbers()[0]))


def test_in_place_operators_write_the_same_memory():
    array, expected = numbers(), numbers()
    tensor = rv.asarray(array)
    square = numbers().reshape(6, 4)[:4]
    steps = [(operator.iadd, 1), (operator.isub, square[0]), (operator.imul, square[1]), (operator.itruediv, 4)]
    for apply, other in [*steps, (operator.imatmul, square)]:
        assert apply(tensor, other) is tensor
        np.testing.assert_array_equal(array, apply(expected, other))


def test_products_negation_and_division():
    array = numbers()
    tensor = rv.asarray(array)
    assert_same(tensor @ array[0].T, array @ array[0].T)
    assert_same(array[0] @ tensor[1].T, array[0] @ array[1].T)
    assert (-tensor).numpy().tobytes() == (-array).tobytes()
    assert_same(tensor / 7, array / 7)
    assert_same(7 / (tensor + 100), 7 / (array + 100))
    assert_same(tensor / (array + 100), array / (array + 100))
    assert_same(tensor**2, array**2)
    np.testing.assert_array_max_ulp((2 ** abs(tensor)).numpy(), 2 ** abs(array), 4)
    np.testing.assert_allclose((rv.full(1, 1e-30) / -1e-50).numpy(), -1e20, rtol=1e-6)
    np.testing.assert_array_equal((rv.asarray([1.0, 0, -1]) / 0).numpy(), [np.inf, np.nan, -np.inf])


@pytest.mark.parametrize("apply", [operator.add, operator.sub, operator.mul, operator.floordiv, operator.ne])
@pytest.mark.parametrize("other", [-3, 2**62 + 1, np.int64([1, -2, 3])], ids=repr)
def test_integer_arithmetic_matches_numpys_on_either_side(apply, other):
    array = np.int64([7, -7, 2**62])
    assert_same(apply(rv.asarray(array), other), apply(array, other))
    assert_same(apply(other, rv.asarray(array)), apply(other, array))


@pytest.mark.parametrize("number", [0.5, 128, 2**70])
def test_a_number_must_be_a_value_of_an_integer_tensors_type(number):
    with pytest.raises(TypeError, match="is not a value of i8"):
        rv.zeros(2, "i8") + number


def test_comparisons_combine_into_masks_and_leave_tensors_hashable():
    tensor = rv.asarray([1.0, 2, 3, 4])
    assert ((tensor > 1) & ~(tensor == 3)).tolist() == [False, True, False, True]
    assert (((tensor <= 1) | (tensor > 3)) ^ True).tolist() == [False, True, True, False]
    assert {tensor: 1}[tensor] == 1
    assert tensor not in [None, "text"]


def test_a_tensor_converts_to_pythons_values():
    assert rv.asarray([2**62 + 1]).item() == 2**62 + 1
    assert rv.asarray([True]).item() is True
    assert (float(rv.full((), 2.5)), int(rv.full(1, 2.5)), bool(rv.zeros(1))) == (2.5, 2, False)
    assert [row.tolist() for row in rv.asarray(numbers())] == numbers().tolist()
    assert len(rv.zeros((5, 2))) == 5
    assert repr(rv.asarray([1.5, 2])).split() == ["f32[2]", "[1.5,", "2]"]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_and_pickles_own_their_memory(duplicate):
    tensor = rv.full((2, 2), 3, "bf16")
    other = duplicate(tensor)
    tensor[...] = 0
    assert (other.dtype, other.tolist()) == (tensor.dtype, [[3, 3], [3, 3]])


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda t: t[2], IndexError, "index 2 is out of range"),
        (lambda t: t[0, 0, 0, 0], IndexError, "4 indices"),
        (lambda t: t[..., ...], IndexError, "one ellipsis"),
        (lambda t: t[[0, 1]], TypeError, "not list"),
        (lambda t: t[True], TypeError, "not bool"),
        (lambda t: t[::0], ValueError, "step cannot be 0"),
        (lambda t: t.__setitem__(0, rv.zeros(5)), ValueError, "cannot be broadcast"),
        (lambda t: t.T.view(-1), ValueError, "reshape makes a copy"),
        (lambda t: t.as_strided(25, 1), ValueError, "leaves the memory"),
        (lambda t: t + "1", TypeError, "unsupported operand"),
        (lambda t: t // t, TypeError, "must be of an integer type"),
        (lambda t: 2 @ t, TypeError, "unsupported operand"),
        (bool, ValueError, "24 elements"),
        (lambda t: list(t[0, 0, 0]), TypeError, "without axes"),
        (lambda t: rv.zeros(-2), ValueError, "negative"),
        (lambda t: rv.zeros([1] * 9), ValueError, "8"),
        (lambda t: rv.zeros(2, layout="nchw"), ValueError, "layout is 'nchw'"),
    ],
)
def test_misuse_names_its_cause(use, error, message):
    with pytest.raises(error, match=message):
        use(rv.asarray(numbers()))
