import numpy as np
import pytest

import ranvier as rv


def leaf(values):
    return rv.asarray(np.array(values, np.float32)).set_requires_grad()


def test_a_small_network_has_pytorchs_gradients():
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    shapes = [(3, 2, 8, 8), (4, 2, 3, 3), (4,), (36,), (5, 36)]
    arrays = [random.standard_normal(shape, np.float32) for shape in shapes]
    labels = np.array([4, 0, 2])

    ours = x, weight, bias, gain, dense = [leaf(array) for array in arrays]
    y = rv.max_pool(rv.gelu(rv.conv(x, weight, bias)), kernel=2).reshape(3, -1)
    y[:, ::2] *= y[:, 1::2] + 1
    rv.cross_entropy(rv.linear(rv.rms_norm(y, gain, epsilon=1e-5)[0], dense), labels).backward()

    functional = torch.nn.functional
    theirs = x, weight, bias, gain, dense = [
        torch.tensor(array, dtype=torch.float64).requires_grad_() for array in arrays
    ]
    y = functional.max_pool2d(functional.gelu(functional.conv2d(x, weight, bias)), 2).reshape(3, -1)
    y = torch.stack([y[:, ::2] * (y[:, 1::2] + 1), y[:, 1::2]], -1).reshape(3, -1)
    functional.cross_entropy(functional.rms_norm(y, (36,), gain, 1e-5) @ dense.T, torch.tensor(labels)).backward()

    for found, expected in zip(ours, theirs, strict=True):
        assert np.linalg.norm(found.grad.numpy() - expected.grad.numpy()) <= 1e-5 * expected.grad.norm().item()


def test_a_leaf_is_written_only_without_gradients():
    x = leaf([1, 2])
    rv.sum(x * x).backward()
    with pytest.raises(ValueError, match="is a leaf"):
        x -= x.grad
    with rv.no_grad():
        x -= x.grad
    assert x.tolist() == [-1, -2]
    assert (x * 2).requires_grad
    x.grad = None
    assert x.grad is None


def test_gradients_are_none_where_nothing_depends():
    x, unused = leaf(3), leaf(1)
    found = rv.gradients(x * x, [x, unused])
    assert (found[0].item(), found[1], x.grad) == (6, None, None)


def test_a_custom_op_may_use_numpy_and_its_errors_come_through():
    def sinh_with(derivative):
        return rv.CustomOp(
            "sinh", lambda x: np.sinh(x.numpy()), lambda grads, inputs, _: grads[0] * derivative(inputs[0].numpy())
        )

    values = [np.linspace(-1, 1, 5, dtype=np.float32)]
    rv.check_gradients(sinh_with(np.cosh), values)
    with pytest.raises(ValueError, match="of input 0 the gradient is"):
        rv.check_gradients(sinh_with(np.cos), values)
    with pytest.raises(ZeroDivisionError):
        sinh_with(lambda _: 1 // 0)(leaf([1])).backward()


def test_the_first_nan_is_named_only_inside_the_scope():
    with rv.nan_check(), pytest.raises(ValueError, match="sqrt: it wrote a NaN"):
        rv.sqrt(leaf([-1]))
    assert np.isnan(rv.sqrt(leaf([-1])).item())
