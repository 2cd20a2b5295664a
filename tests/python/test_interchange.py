"""Memory that is shared with NumPy and through DLPack."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import ranvier as rv

DTYPES = ["float32", "float64", "float16", "bfloat16", "int8", "uint8", "int16", "int32", "int64", "bool"]
VIEWS = [np.s_[...], np.s_[::-1, :, ::-2], np.s_[1, 1:], np.s_[:, :0], np.s_[1, 2, 3, ...]]


def address(array):
    return array.__array_interface__["data"][0]


class Unversioned:
    """A producer from before DLPack 1."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", VIEWS)
def test_an_array_goes_in_and_out_without_a_copy(dtype, view):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype)[view]
    tensor = rv.asarray(array)
    assert (tensor.shape, tensor.dtype) == (array.shape, array.dtype)
    assert rv.copy(array).tolist() == array.tolist()
    results = [tensor.numpy(), np.asarray(tensor), rv.from_dlpack(tensor).numpy()]
    if dtype != "bfloat16":
        results += [np.from_dlpack(tensor), rv.from_dlpack(array).numpy()]
    for result in results:
        assert (result.dtype, result.shape, result.tolist()) == (array.dtype, array.shape, array.tolist())
        assert address(result) == address(array) or array.size == 0


def test_memory_is_borrowed_by_its_address():
    array = np.arange(6, dtype=np.float32)
    tensor = rv.borrow(array.ctypes.data, rv.TensorSpec((3, 2), "f32", (1, 3)), owner=array)
    tensor[0, 1] = -1
    with pytest.raises(ValueError, match="read-only"):
        rv.borrow(array.ctypes.data, tensor.spec, read_only=True)[0, 0] = 1
    alive = weakref.ref(array)
    del array
    assert (tensor.tolist(), alive() is None) == ([[0, -1], [1, 4], [2, 5]], False)
    del tensor
    assert alive() is None


def test_an_empty_tensor_becomes_an_array():
    assert rv.empty((0, 3)).numpy().shape == np.from_dlpack(rv.empty((0, 3))).shape == (0, 3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
def test_pytorch_shares_memory_both_ways(dtype):
    torch = pytest.importorskip("torch")
    source = torch.zeros(2, 3, dtype=getattr(torch, dtype)).T
    tensor = rv.asarray(source)
    tensor[2, 0] = 1
    back = torch.from_dlpack(tensor)
    assert (back.data_ptr(), back.stride(), back.dtype) == (source.data_ptr(), source.stride(), source.dtype)
    assert source[2].tolist() == [1, 0]


@pytest.mark.parametrize("wrap", [lambda array: array, rv.asarray, rv.from_dlpack, lambda a: rv.asarray(a)[::-1]])
def test_a_read_only_array_is_never_written(wrap):
    array = np.float32([1, -2])
    array.flags.writeable = False
    tensor = rv.asarray(wrap(array))
    for write in (
        lambda: rv.relu(tensor, out=wrap(array)),
        lambda: rv.sgd(rv.full(1, 1), [wrap(array)], [rv.full(2, 1)]),
        lambda: tensor.__setitem__(0, 5),
        lambda: tensor.__iadd__(1),
        lambda: tensor.numpy().fill(0),
        lambda: np.from_dlpack(tensor).fill(0),
    ):
        with pytest.raises(ValueError, match="read-only"):
            write()
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()
    assert array.tolist() == [1, -2]


def test_a_producer_that_cannot_say_is_taken_as_read_only():
    array = np.float32([1, 2])
    for source in (array, rv.asarray(array)):
        tensor = rv.asarray(Unversioned(source))
        assert tensor.read_only
        assert address(tensor.numpy()) == address(array)


def test_a_copy_is_made_when_one_is_asked_for():
    tensor = rv.zeros(3)
    for result in (np.array(tensor), np.from_dlpack(tensor, copy=True), np.asarray(tensor, np.float64)):
        result[0] = 1
    assert tensor.tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="copy"):
        np.asarray(tensor, np.float64, copy=False)


@pytest.mark.parametrize("borrow", [rv.asarray, rv.from_dlpack, lambda array: rv.asarray(Unversioned(array))])
@pytest.mark.parametrize("lend", [lambda t: t[1:], rv.Tensor.numpy, lambda t: t.__dlpack__(max_version=(1, 0))])
def test_memory_lives_exactly_as_long_as_its_last_user(borrow, lend):
    array = np.ones(4, np.float32)
    alive = weakref.ref(array)
    user = lend(borrow(array))
    del array
    gc.collect()
    assert alive() is not None
    del user
    assert alive() is None


@pytest.mark.parametrize("dtype", [">f4", "u2", "c8", "O", "M8[s]", "V2", "i1,i1", "S4", ml_dtypes.float8_e5m2])
def test_other_types_are_refused(dtype):
    with pytest.raises(TypeError, match="must be one of float32"):
        rv.asarray(np.zeros(2, dtype))


def test_elements_out_of_alignment_are_refused():
    with pytest.raises(ValueError, match="aligned"):
        rv.asarray(np.zeros(9, np.uint8)[1:].view(np.float32))
    with pytest.raises(ValueError, match="not whole elements"):
        rv.asarray(np.zeros(3, "f4,u1")["f0"])
