"""Times a compiled training step of torchvision's classifiers against PyTorch eager, channels-last.

Each side has a process of its own, and they take turns. Both start from the same weights and batch, and the run fails
unless their losses and gradients agree. It needs `scripts/peers`:

    scripts/python benchmarks/training_step.py
"""

import argparse
import ctypes
import os
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

import numpy as np
from model_runtimes import process, resident_bytes
from numpy.typing import NDArray
from reporting import THREADS

TARGETS = {"resnet18": 1.8, "mobilenet_v2": 1.8, "resnet50": 1.5}
# The two would not drop the same features.
MODEL_OPTIONS = {"mobilenet_v2": {"dropout": 0.0}}
RATE = 1e-4
MOMENTUM = 0.9
# Long enough for either side's threads to stop spinning before the other starts.
SETTLING_SECONDS = 0.2
# A rounding that moves an activation across ReLU's corner changes a gradient by far more than itself. So gradients are
# judged by how far PyTorch's own move when its images are disturbed by the error that one op is allowed.
OP_ERROR = 1e-5
LOSS_ERROR = 1e-4

Arrays = dict[str, NDArray[Any]]


def batch_of(settings: argparse.Namespace) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    random = np.random.default_rng(0)
    images = random.standard_normal((settings.batch, settings.size, settings.size, 3), np.float32)
    return images.transpose(0, 3, 1, 2), random.integers(0, 1000, settings.batch)


class PyTorchSide:
    def __init__(self, name: str, settings: argparse.Namespace) -> None:
        os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # Huge pages, as Ranvier's arena has.
        import torch
        import torchvision

        self.imported = resident_bytes()
        torch.set_num_threads(settings.threads)
        torch.manual_seed(0)
        self.images, self.labels = map(torch.from_numpy, batch_of(settings))
        self.model = torchvision.models.get_model(name, **MODEL_OPTIONS.get(name, {}))
        self.model.to(memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(self.model.parameters(), RATE, MOMENTUM, fused=True)
        for parameter in self.model.parameters():  # As the first step would leave them, so that the peak has them.
            self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self.criterion = torch.nn.CrossEntropyLoss()
        self.backward(self.images)
        self.peak = resident_bytes("VmHWM") - self.imported

        # From here on the heap is kept, which spares each step its page faults.
        most_mappings, trim_threshold = -4, -1
        ctypes.CDLL(None).mallopt(most_mappings, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        self.first_gradients = self.gradients()
        self.backward(self.images + OP_ERROR * torch.randn_like(self.images))
        self.disturbed_gradients = self.gradients()

    def backward(self, images: Any) -> float:
        self.optimizer.zero_grad()
        loss = self.criterion(self.model(images), self.labels)
        loss.backward()
        return float(loss.item())

    def gradients(self) -> Arrays:
        return {name: parameter.grad.numpy() for name, parameter in self.model.named_parameters()}

    def start(self) -> tuple[Arrays, Arrays, Arrays, int]:
        weights = {name: tensor.numpy() for name, tensor in self.model.state_dict().items()}
        return weights, self.first_gradients, self.disturbed_gradients, self.peak

    def step(self) -> float:
        loss = self.backward(self.images)
        self.optimizer.step()
        return loss


class RanvierSide:
    def __init__(self, name: str, settings: argparse.Namespace) -> None:
        os.environ |= {"RANVIER_NUM_THREADS": str(settings.threads), "RANVIER_STRICT": "1"}
        from training_models import MODELS

        import ranvier as rv

        self.imported = resident_bytes()
        self.batch = batch_of(settings)
        self.model = MODELS[name](**MODEL_OPTIONS.get(name, {}))
        self.optimizer = rv.nn.Optimizer(self.model.parameters(), rv.Op("sgd", momentum=MOMENTUM), RATE)

        def step(images: rv.Tensor, labels: rv.Tensor) -> rv.Tensor:
            self.optimizer.clear_gradients()
            loss = rv.cross_entropy(self.model(images), labels)
            loss.backward()
            self.optimizer.step()
            return loss

        self.program = rv.trace(step, self.batch).compile(disabled_passes=settings.disable)

    def load(self, name: str, weight: NDArray[Any]) -> None:
        """One at a time, so that no second set of them counts towards the peak."""
        from ranvier import nn

        nn.load_weights({name: weight}, self.model, allow_missing=True)

    def step(self, profile: Any = None) -> float:
        loss: Any = self.program(*self.batch, profile=profile)
        return float(loss.item())

    def trained(self) -> tuple[Arrays, Arrays]:
        """The parameters and their velocities, which after one step are its gradients."""
        parameters = {name: parameter.detach().numpy() for name, parameter in self.model.named_parameters()}
        state = self.optimizer.state()
        return parameters, {name: state[f"{i}.velocity"].numpy() for i, name in enumerate(parameters)}

    def peak(self) -> int:
        return resident_bytes("VmHWM") - self.imported

    def profile(self) -> list[tuple[str, float]]:
        seconds: dict[str, float] = defaultdict(float)

        def note(step: Any) -> None:
            seconds[f"{step.op.partition('(')[0]}: {step.kernel}"] += step.seconds

        self.step(note)
        return sorted(seconds.items(), key=lambda item: -item[1])[:16]


# What a side's process holds.
held: list[Any] = []


def create(kind: type, name: str, settings: argparse.Namespace) -> None:
    held.append(kind(name, settings))


def run_method(method: str, *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return getattr(held[0], method)(*arguments), time.perf_counter() - start


def ask(side: ProcessPoolExecutor, method: str, *arguments: Any) -> Any:
    return side.submit(run_method, method, *arguments).result()[0]


def timed_step(side: ProcessPoolExecutor) -> tuple[float, float]:
    time.sleep(SETTLING_SECONDS)
    return side.submit(run_method, "step").result()


def check_gradients(ours: Arrays, theirs: Arrays, disturbed: Arrays) -> str:
    def norms(arrays: Arrays, about: Arrays | None = None) -> NDArray[np.float64]:
        return np.array([np.linalg.norm(arrays[name] - (about[name] if about else 0)) for name in theirs], np.float64)

    whole = np.linalg.norm(norms(theirs))
    errors, spreads = norms(ours, theirs), norms(disturbed, theirs)
    for name, error, spread in zip(theirs, errors, spreads, strict=True):
        if not error <= 3 * spread + OP_ERROR * whole:
            sys.exit(f"the gradient of {name} is off by {error:.3g}, where PyTorch's own moves by {spread:.3g}")
    error, spread = np.linalg.norm(errors) / whole, np.linalg.norm(spreads) / whole
    return f"gradients differ by {error:.1e}, and PyTorch's own move by {spread:.1e}"


def compare(name: str, settings: argparse.Namespace) -> None:
    with process() as ours, process() as theirs:
        theirs.submit(create, PyTorchSide, name, settings).result()
        ours.submit(create, RanvierSide, name, settings).result()
        weights, gradients, disturbed, their_peak = ask(theirs, "start")
        for key, weight in weights.items():
            ask(ours, "load", key, weight)
        losses = [(ask(ours, "step"), ask(theirs, "step"))]
        our_peak = ask(ours, "peak")
        if not abs(losses[0][0] - losses[0][1]) <= LOSS_ERROR * losses[0][1]:
            sys.exit(f"the first loss is {losses[0][0]}, but PyTorch's is {losses[0][1]}")
        updated, velocities = ask(ours, "trained")
        print(f"{name}: {check_gradients(velocities, gradients, disturbed)}")
        for key, velocity in velocities.items():
            np.testing.assert_allclose(updated[key], weights[key] - RATE * velocity, 1e-6, 1e-9, err_msg=key)

        pairs = []
        for _ in range(settings.rounds):
            (our_loss, our_seconds), (their_loss, their_seconds) = timed_step(ours), timed_step(theirs)
            losses.append((our_loss, their_loss))
            pairs.append((our_seconds, their_seconds))
        print("  losses   " + ", ".join(f"{a:.4f} against {b:.4f}" for a, b in losses))
        print("  seconds  " + ", ".join(f"{a:.3f} against {b:.3f}" for a, b in pairs))
        print(f"  speed-up {median(b / a for a, b in pairs):.2f} (target {TARGETS[name]})")
        print(f"  memory   {our_peak / 1e6:.0f} MB against {their_peak / 1e6:.0f} MB", flush=True)
        for op, seconds in ask(ours, "profile") if settings.profile else []:
            print(f"  {1e3 * seconds:7.1f} ms  {op}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--size", type=int, default=224, help="of an image's side")
    parser.add_argument("--threads", type=int, default=THREADS)
    parser.add_argument("--rounds", type=int, default=5, help="pairs of timed steps (default: 5)")
    parser.add_argument("--disable", nargs="+", default=[], metavar="PASS", help="passes to leave out")
    parser.add_argument("--profile", action="store_true", help="also list where Ranvier's time goes")
    settings = parser.parse_args()
    if min(settings.batch - 1, settings.size, settings.threads, settings.rounds) < 1:
        parser.error("--batch must be at least 2, and --size, --threads and --rounds at least 1")
    for name in settings.models:
        compare(name, settings)


if __name__ == "__main__":
    main()
