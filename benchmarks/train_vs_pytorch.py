"""Times an epoch of the Fashion-MNIST example against the same network in PyTorch eager, channels-last.

The two take turns on the same threads, and the result is the median ratio of the pairs. Run it with the peers' Python:

    "$(scripts/peers --prefix)/bin/python" benchmarks/train_vs_pytorch.py
"""

import argparse
import gzip
import os
import re
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

BATCH_SIZE = 64
WARM_UP_IMAGES = 10 * BATCH_SIZE
# Long enough for OpenMP's threads to stop spinning before the other side starts.
SETTLING_SECONDS = 0.3


@dataclass
class Epoch:
    seconds: float
    loss: float


def copy_first_items(source: Path, destination: Path, count: int) -> torch.Tensor:
    """Writes the start of an IDX file, gzipped or not, as a plain one, and returns those items."""
    gzipped = source.with_name(source.name + ".gz")
    if not source.exists() and not gzipped.exists():
        sys.exit(f"{source} is missing, with or without .gz")
    content = source.read_bytes() if source.exists() else gzip.decompress(gzipped.read_bytes())
    rank = content[3]
    shape = struct.unpack_from(f">{rank}I", content, 4)
    items = torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=4 + 4 * rank).view(shape)[:count]
    destination.write_bytes(content[:4] + struct.pack(f">{rank}I", *items.shape) + items.numpy().tobytes())
    return items


def pytorch_epoch(images: torch.Tensor, labels: torch.Tensor) -> Epoch:
    features = [nn.Conv2d(1, 20, 5), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    features += [nn.Conv2d(20, 50, 5), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    network = nn.Sequential(*features, nn.Flatten(), nn.Linear(800, 500), nn.ReLU(inplace=True), nn.Linear(500, 10))
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.02, momentum=0.9, weight_decay=1e-5)
    total_loss = 0.0
    start = time.perf_counter()
    for chosen in torch.randperm(len(labels)).split(BATCH_SIZE):
        loss = nn.functional.cross_entropy(network(images[chosen].permute(0, 3, 1, 2)), labels[chosen])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total_loss += loss.item() * len(chosen)
    return Epoch(time.perf_counter() - start, total_loss / len(labels))


def ranvier_epoch(program: Path, data: Path, threads: int, seed: int) -> Epoch:
    command = [str(program), f"--data={data}", "--epochs=1", f"--seed={seed}"]
    environment = os.environ | {"RANVIER_NUM_THREADS": str(threads)}
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    found = re.search(r"loss (\S+) .* (\S+) s$", output, re.MULTILINE)
    if not found:
        sys.exit(f"{program} printed no epoch:\n{output}")
    return Epoch(seconds=float(found[2]), loss=float(found[1]))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    program = Path(__file__).resolve().parents[1] / "build/release/bin/train_fashion_mnist"
    parser.add_argument("--program", type=Path, default=program)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=3, help="pairs of epochs (default: 3)")
    parser.add_argument("--images", type=int, default=60_000, help="fewer make the epochs shorter (default: all)")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds, arguments.images) < 1:
        parser.error("--threads, --rounds and --images must be at least 1")
    if not arguments.program.exists():
        parser.error(f"{arguments.program} is missing: run scripts/quickstart")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def copy(file: str, count: int) -> torch.Tensor:
            return copy_first_items(arguments.data / file, folder / file, count)

        copy("t10k-images-idx3-ubyte", BATCH_SIZE)
        copy("t10k-labels-idx1-ubyte", BATCH_SIZE)
        # PyTorch's images are normalised outside the clock, and it is warmed up. Ranvier gets neither favour.
        images = ((copy("train-images-idx3-ubyte", arguments.images) / 255 - 0.2860) / 0.3530).unsqueeze(3)
        labels = copy("train-labels-idx1-ubyte", arguments.images).long()
        pytorch_epoch(images[:WARM_UP_IMAGES], labels[:WARM_UP_IMAGES])

        print(f"{len(labels)} images an epoch, {arguments.threads} threads, PyTorch {torch.__version__}")
        ratios = []
        for seed in range(arguments.rounds):
            time.sleep(SETTLING_SECONDS)
            ours = ranvier_epoch(arguments.program, folder, arguments.threads, seed)
            theirs = pytorch_epoch(images, labels)
            ratios.append(theirs.seconds / ours.seconds)
            print(
                f"Ranvier {ours.seconds:6.2f} s (loss {ours.loss:.3f})   "
                f"PyTorch {theirs.seconds:6.2f} s (loss {theirs.loss:.3f})   {ratios[-1]:.2f}x",
                flush=True,
            )
    print(f"median speed-up {statistics.median(ratios):.2f}x")


if __name__ == "__main__":
    main()
