"""Times small ops called from Python against the same calls in PyTorch eager. After scripts/peers and scripts/test:

    scripts/python benchmarks/python_call_overhead.py

The two take turns in short blocks, and a speed-up is the median ratio of the pairs. The exit status is 1 if any call
costs more than PyTorch's.
"""

import statistics
import sys
import timeit
from typing import Any

import numpy as np
import torch

import ranvier

SHAPES = {"x": (4, 8), "y": (4, 8), "z": (4, 8), "m": (8, 8), "b": (8,), "image": (1, 8, 6, 6), "w": (8, 8, 3, 3)}
CALLS = [
    ("rv.relu(x)", "torch.relu(x)"),
    ("rv.add(x, y)", "torch.add(x, y)"),
    ("rv.add(x, y, out=z)", "torch.add(x, y, out=z)"),
    ("rv.add(x_numpy, y_numpy)", "torch.add(x, y)"),
    ("x + y", "x + y"),
    ("x - y", "x - y"),
    ("x * 2.0", "x * 2.0"),
    ("x @ m", "x @ m"),
    ("x[1:3]", "x[1:3]"),
    ("rv.sum(x, axes=1)", "torch.sum(x, 1)"),
    ("rv.concat([x, y], axis=1)", "torch.cat([x, y], 1)"),
    ("rv.layer_norm(x, b, b)", "torch.native_layer_norm(x, (8,), b, b, 1e-5)"),
    ("rv.max_pool(image, kernel=2)", "torch.max_pool2d(image, 2)"),
    ("rv.conv(image, w, b, padding=1)", "torch.conv2d(image, w, b, padding=1)"),
]
PAIRS = 31
CALLS_PER_BLOCK = 500


def main() -> int:
    random = np.random.default_rng(0)
    ours: dict[str, Any] = {"rv": ranvier}
    theirs: dict[str, Any] = {"torch": torch}
    for name, shape in SHAPES.items():
        array = random.standard_normal(shape, dtype=np.float32)
        ours.update({name: ranvier.asarray(array), f"{name}_numpy": array})
        theirs[name] = torch.tensor(array)
    # Work this small gains nothing from PyTorch's threads, which would only spin through our turns.
    torch.set_num_threads(1)

    print(f"{'call':34}{'Ranvier, µs':>12}{'PyTorch, µs':>13}{'speed-up':>10}")
    speedups = []
    for our_call, their_call in CALLS:
        results = [eval(our_call, ours), eval(their_call, theirs)]
        got, expected = (result[0] if isinstance(result, tuple) else result for result in results)
        np.testing.assert_allclose(got.numpy(), expected.numpy(), rtol=1e-4, atol=1e-4, err_msg=our_call)

        timers = [timeit.Timer(our_call, globals=ours), timeit.Timer(their_call, globals=theirs)]
        pairs = [[timer.timeit(CALLS_PER_BLOCK) / CALLS_PER_BLOCK * 1e6 for timer in timers] for _ in range(PAIRS)]
        our_time, their_time = map(statistics.median, zip(*pairs, strict=True))
        speedups.append(statistics.median(peer / own for own, peer in pairs))
        print(f"{our_call:34}{our_time:12.2f}{their_time:13.2f}{speedups[-1]:10.2f}")
    return 0 if min(speedups) >= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
