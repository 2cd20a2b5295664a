"""Trains a CNN, an LSTM and a transformer to the end with Ranvier and with PyTorch, from the same weights and batches,
and compares them on held-out data. It fails if their losses there differ by more than 2%.

    scripts/setup data text && scripts/peers && scripts/python benchmarks/training_quality.py
"""

import argparse
import gzip
import sys
from pathlib import Path

import numpy as np
import torch
from training_twins import CONTEXT, RECIPES, Array, OurRun, TheirRun

Batches = list[tuple[Array, Array]]
IMAGES_PER_BATCH = 64
WINDOWS_PER_BATCH = 32
HELD_OUT_TEXT_BATCHES = 50
TOLERANCE = 0.02


def image_batches(folder: Path, seed: int) -> tuple[Batches, Batches]:
    """One epoch of Fashion-MNIST, and its test set."""

    def read(name: str, header_bytes: int) -> Array:
        return np.frombuffer(gzip.decompress((folder / f"{name}-ubyte.gz").read_bytes()), np.uint8)[header_bytes:]

    def batches(part: str) -> Batches:
        images = (read(f"{part}-images-idx3", 16).reshape(-1, 1, 28, 28) / np.float32(255) - 0.2860) / 0.3530
        labels = read(f"{part}-labels-idx1", 8).astype(np.int64)
        order = np.random.default_rng(seed).permutation(len(labels))
        parts = np.split(order, range(IMAGES_PER_BATCH, len(order), IMAGES_PER_BATCH))
        return [(images[chosen], labels[chosen]) for chosen in parts]

    return batches("train"), batches("t10k")


def text_batches(file: Path, steps: int, seed: int) -> tuple[Batches, Batches]:
    """Windows of bytes, each with the bytes that follow. No two windows overlap."""
    content = file.read_bytes()
    text = np.frombuffer(gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content, np.uint8)
    windows = text[: len(text) // (CONTEXT + 1) * (CONTEXT + 1)].reshape(-1, CONTEXT + 1)
    needed = (steps + HELD_OUT_TEXT_BATCHES) * WINDOWS_PER_BATCH
    if len(windows) < needed:
        raise ValueError(f"{file} has {len(text)} bytes, and {steps} steps need {needed * (CONTEXT + 1)}")
    chosen = np.random.default_rng(seed).permutation(len(windows))[:needed]
    parts = windows[chosen].astype(np.int64).reshape(-1, WINDOWS_PER_BATCH, CONTEXT + 1)
    batches = [(part[:, :-1].copy(), part[:, 1:].flatten()) for part in parts]
    return batches[:steps], batches[steps:]


def score(run: OurRun | TheirRun, batches: Batches) -> tuple[float, float]:
    """The mean loss and the accuracy, by the same code for both sides."""
    loss = right = count = 0.0
    for inputs, labels in batches:
        logits, truth = torch.from_numpy(run.logits(inputs)), torch.from_numpy(labels)
        loss += torch.nn.functional.cross_entropy(logits, truth, reduction="sum").item()
        right += (logits.argmax(1) == truth).sum().item()
        count += len(labels)
    return loss / count, right / count


def compare(name: str, training: Batches, held_out: Batches, seed: int) -> bool:
    theirs = TheirRun(RECIPES[name], len(training), seed)
    ours = OurRun(RECIPES[name], len(training), theirs)
    ours.compile(*training[0])
    our_losses, their_losses = (np.array([run.step(*batch) for batch in training]) for run in (ours, theirs))
    early_gap = np.abs(our_losses - their_losses)[:10].max()
    (our_loss, our_accuracy), (their_loss, their_accuracy) = score(ours, held_out), score(theirs, held_out)
    print(
        f"| {name} | {len(training)} | {early_gap:.0e} | {our_loss:.4f} | {their_loss:.4f} "
        f"| {our_accuracy:.4f} | {their_accuracy:.4f} |",
        flush=True,
    )
    return abs(our_loss - their_loss) <= TOLERANCE * their_loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--networks", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--images", type=Path, default="/usr/share/datasets/fashion-mnist", help="the four .gz files")
    parser.add_argument("--text", type=Path, default="/usr/share/dictd/gcide.dict.dz", help="gzipped or not")
    parser.add_argument("--text-steps", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.text_steps < 10 or arguments.seed < 0:
        parser.error("--text-steps must be at least 10, and --seed at least 0")

    print("| Network | Steps | Gap in ten steps | Loss | PyTorch's | Accuracy | PyTorch's |\n|" + "---|" * 7)
    apart = []
    for name in arguments.networks:
        try:
            if name == "cnn":
                training, held_out = image_batches(arguments.images, arguments.seed)
            else:
                training, held_out = text_batches(arguments.text, arguments.text_steps, arguments.seed)
        except (OSError, EOFError, ValueError) as error:
            sys.exit(f"cannot read the data, which `scripts/setup data text` installs: {error}")
        if not compare(name, training, held_out, arguments.seed):
            apart.append(name)
    if apart:
        sys.exit(f"the losses differ by more than {TOLERANCE:.0%}: {', '.join(apart)}")


if __name__ == "__main__":
    main()
