#!/usr/bin/env python3
"""ResNet-50's inference on a GPU: the program gpu_resnet50, taking turns with eager PyTorch if that has CUDA.

Both sides have channels-last tensors and the same precision, and wait for each call. PyTorch may time cuDNN's engines
and keep the fastest. Nothing of Ranvier is imported, so any Python will do.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

TURNS = 5
# Against the CPU's f32. The narrow ones are about ten roundings, for 53 layers whose errors are independent.
MOST_ERROR = {"f32": 1e-4, "tf32": 1e-2, "bf16": 5e-2}


def torch_with_cuda() -> Any:
    try:
        import torch
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def torch_resnet50(torch: Any, precision: str, batch: int, size: int) -> Callable[[], None]:
    """The layers of torchvision's, which need not be installed."""
    nn = torch.nn
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    place = {"device": "cuda", "dtype": torch.bfloat16 if precision == "bf16" else torch.float32}

    def ready(*layers: Any) -> Any:
        return nn.Sequential(*layers).eval().to(**place, memory_format=torch.channels_last)

    def conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[Any]:
        return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]

    relu = nn.ReLU(inplace=True)
    stem = ready(*conv_norm(3, 64, 7, 2), relu, nn.MaxPool2d(3, 2, 1))
    blocks, channels = [], 64
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for i in range(count):
            stride = 2 if i == 0 and width > 64 else 1
            narrow = [*conv_norm(channels, width, 1), relu, *conv_norm(width, width, 3, stride), relu]
            shortcut = ready(*conv_norm(channels, 4 * width, 1, stride)) if i == 0 else None
            blocks.append((ready(*narrow, *conv_norm(width, 4 * width, 1)), shortcut))
            channels = 4 * width
    head = ready(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))
    images = torch.randn(batch, 3, size, size, **place).contiguous(memory_format=torch.channels_last)

    def call() -> None:
        with torch.inference_mode():
            x = stem(images)
            for layers, shortcut in blocks:
                x = layers(x).add_(x if shortcut is None else shortcut(x)).relu_()
            head(x)
        torch.cuda.synchronize()

    return call


def time_block(call: Callable[[], None]) -> float:
    """As gpu_resnet50's: the median of 0.2 seconds of calls, after 0.05 seconds of others."""
    for length in (0.05, 0.2):
        times: list[float] = []
        while sum(times) < length:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(arguments: argparse.Namespace, torch: Any, precision: str, batch: int) -> bool:
    """Prints a row, and returns whether our logits are right."""
    command = [arguments.program, arguments.engine, precision, str(batch), str(arguments.size)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as ours:
        assert ours.stdin
        assert ours.stdout
        if not (first_line := ours.stdout.readline()):
            return False
        peer = torch and torch_resnet50(torch, precision, batch, arguments.size)
        own, theirs = [], []
        for _ in range(TURNS):
            print(file=ours.stdin, flush=True)
            own.append(float(ours.stdout.readline()))
            if peer:
                theirs.append(time_block(peer))
    error = float(first_line)
    row = f"{precision:>9}{batch:>7}{error:>10.1e}{statistics.median(own) * 1e3:>12.2f}"
    if theirs:
        speedup = statistics.median(b / a for a, b in zip(own, theirs, strict=True))
        row += f"{statistics.median(theirs) * 1e3:>12.2f}{speedup:>10.2f}"
    right = error <= MOST_ERROR[precision]
    print(row if right else f"{row}  wrong", flush=True)
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of gpu_resnet50")
    parser.add_argument("--engine", choices=["cuda", "opencl"], default="cuda")
    parser.add_argument("--precisions", choices=list(MOST_ERROR), nargs="+", default=list(MOST_ERROR))
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64])
    parser.add_argument("--size", type=int, default=224)
    arguments = parser.parse_args()

    torch = torch_with_cuda()
    print(f"PyTorch {torch.__version__}" if torch else "There is no PyTorch with CUDA, so only Ranvier is timed.")
    print(f"{'precision':>9}{'batch':>7}{'error':>10}{'ranvier ms':>12}{'pytorch ms':>12}{'speed-up':>10}", flush=True)
    results = [compare(arguments, torch, kind, batch) for kind in arguments.precisions for batch in arguments.batches]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
