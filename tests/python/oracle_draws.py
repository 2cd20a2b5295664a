"""What the oracle's counterparts share: seeded choices, and the comparison of our results with PyTorch's."""

import random

import numpy as np
import torch

# Relative to the size of the expected values. The first is the library's promise for f32; the second leaves only room
# for the order of a sum.
TOLERANCE = {np.float32: 1e-5, np.float64: 1e-12}


class Draw(random.Random):
    """The choices of one trial, and its judge."""

    def __init__(self, seed, dtype):
        super().__init__(seed)
        self.dtype = dtype
        self.numbers = np.random.default_rng(self.getrandbits(64))
        self.notes = [f"seed {seed!r}"]
        self.comparisons = 0

    def chance(self, probability=0.5):
        return self.random() < probability

    def size(self):
        """Mostly small, and at times longer than any vector."""
        return self.randint(1, self.choice([2, 5, 5, 20, 70]))

    def shape(self, least_rank=0, most_rank=4):
        sizes = [self.randint(1, 5) for _ in range(self.randint(least_rank, most_rank))]
        if sizes:
            sizes[self.randrange(len(sizes))] = self.size()
        return sizes

    def broadcastable_to(self, shape):
        return [1 if self.chance(0.3) else size for size in shape[self.choice([0, self.randint(0, len(shape))]) :]]

    def axes(self, rank):
        """One or more, in any order, some counted from the end."""
        return [axis - self.choice([0, rank]) for axis in self.sample(range(rank), self.randint(1, rank))]

    def per_axis(self, count, low, high):
        if self.chance(0.4):
            return [self.randint(low, high)] * count
        return [self.randint(low, high) for _ in range(count)]

    def laid_out(self, values):
        """A copy that is contiguous, channels-last, or in any order of axes with gaps and reversals."""
        rank = values.ndim
        order, steps = list(range(rank)), [1] * rank
        kind = self.choice(["contiguous", "channels_last", "any"])
        if kind == "channels_last" and rank > 2:
            order = [0, *order[2:], 1]
        elif kind == "any":
            self.shuffle(order)
            steps = [self.choice([1, 1, -1, 2]) for _ in order]
        memory = np.zeros([values.shape[axis] * abs(steps[axis]) for axis in order], values.dtype)
        view = memory.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
        view[...] = values
        self.notes.append(f"{view.dtype}{list(view.shape)} strides {[step // view.itemsize for step in view.strides]}")
        return view

    def floats(self, shape, low=-1.0, high=1.0):
        return self.laid_out(np.asarray(self.numbers.uniform(low, high, tuple(shape)), self.dtype))

    def integers(self, shape, low, high, dtype):
        """Both ends are included."""
        return self.laid_out(np.asarray(self.numbers.integers(low, high + 1, tuple(shape)), dtype))

    def options(self, **options):
        """Notes them for a failure's message, and at times gives one value for all axes where they are alike."""
        for name, value in options.items():
            if isinstance(value, list) and name != "axes" and len(set(value)) == 1 and self.chance():
                options[name] = value[0]
        self.notes.append(str(options))
        return options

    def expect_close(self, ours, theirs, terms=0.0):
        """`terms` is the size of what was added up, where that can cancel to leave a few results much smaller."""
        ours, theirs = self._arrays(ours, theirs)
        assert ours.dtype == self.dtype
        finite = np.isfinite(theirs)
        np.testing.assert_array_equal(ours[~finite], theirs[~finite])
        error, expected = ours[finite] - theirs[finite], theirs[finite]
        if expected.size:
            tolerance = TOLERANCE[self.dtype]
            assert np.sqrt(np.mean(error**2)) <= tolerance * max(np.sqrt(np.mean(expected**2)), terms)
            assert np.abs(error).max() <= 2 * tolerance * max(np.abs(expected).max(), terms)

    def expect_equal(self, ours, theirs):
        np.testing.assert_array_equal(*self._arrays(ours, theirs))

    def _arrays(self, ours, theirs):
        self.comparisons += 1
        ours, theirs = ours if isinstance(ours, np.ndarray) else ours.numpy(), theirs.detach().numpy()
        assert ours.shape == theirs.shape
        return ours, theirs


def leaf(array):
    """The same values in PyTorch: floats in float64 with a gradient, integers in int64. None stays None."""
    if array is None:
        return None
    floating = array.dtype.kind == "f"
    return torch.from_numpy(array.astype(np.float64 if floating else np.int64, order="C")).requires_grad_(floating)


def backward(draw, output):
    """Draws a gradient for `output`, has autograd take it to the leaves, and returns it."""
    gradient = draw.floats(output.shape)
    output.backward(leaf(gradient).detach())
    return gradient
