"""Three small networks and the recipes that train them, each written once for Ranvier and once for PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.optim import lr_scheduler

import ranvier as rv
from ranvier import nn

Array = np.ndarray[Any, Any]
SYMBOLS = 256
CONTEXT = 64
WIDTH = 64
HEADS = 4
BLOCKS = 2
HIDDEN = 128


def our_cnn() -> nn.Module:
    pool = rv.Op("max_pool", kernel=2)
    features = nn.Conv(1, 20, (5, 5)), rv.relu, pool, nn.Conv(20, 50, (5, 5)), rv.relu, pool
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(800, 500), rv.relu, nn.Linear(500, 10))


def their_cnn() -> Any:
    layers = torch.nn
    relu, pool = layers.ReLU(), layers.MaxPool2d(2)
    features = layers.Conv2d(1, 20, 5), relu, pool, layers.Conv2d(20, 50, 5), relu, pool
    network = layers.Sequential(*features, layers.Flatten(), layers.Linear(800, 500), relu, layers.Linear(500, 10))
    return network.to(memory_format=torch.channels_last)


class OurLstm(nn.Module):
    def __init__(self) -> None:
        self.embedding = nn.Embedding(SYMBOLS, WIDTH)
        self.lstm = nn.Lstm(WIDTH, HIDDEN, batch_first=True)
        self.head = nn.Linear(HIDDEN, SYMBOLS)

    def forward(self, text: rv.Tensor) -> Any:
        return self.head(self.lstm(self.embedding(text))[0]).reshape(-1, SYMBOLS)


class TheirLstm(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(SYMBOLS, WIDTH)
        self.lstm = torch.nn.LSTM(WIDTH, HIDDEN, batch_first=True)
        self.head = torch.nn.Linear(HIDDEN, SYMBOLS)

    def forward(self, text: Any) -> Any:
        return self.head(self.lstm(self.embedding(text))[0]).reshape(-1, SYMBOLS)


class Block(nn.Module):
    """PyTorch's TransformerEncoderLayer, with the norms first."""

    def __init__(self) -> None:
        self.self_attn = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.linear1, self.linear2 = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: rv.Tensor) -> Any:
        x = x + self.self_attn(self.norm1(x), causal=True)
        return x + self.linear2(rv.gelu(self.linear1(self.norm2(x))))


class OurTransformer(nn.Module):
    def __init__(self) -> None:
        self.positions = nn.Parameter(rv.zeros((CONTEXT, WIDTH)))
        self.embedding = nn.Embedding(SYMBOLS, WIDTH)
        self.blocks = [Block() for _ in range(BLOCKS)]
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, SYMBOLS)

    def forward(self, text: rv.Tensor) -> Any:
        x = self.embedding(text) + self.positions
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x)).reshape(-1, SYMBOLS)


class TheirTransformer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.positions = torch.nn.Parameter(torch.randn(CONTEXT, WIDTH))
        self.embedding = torch.nn.Embedding(SYMBOLS, WIDTH)
        self.blocks = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0, "gelu", batch_first=True, norm_first=True)
            for _ in range(BLOCKS)
        )
        self.norm = torch.nn.LayerNorm(WIDTH)
        self.head = torch.nn.Linear(WIDTH, SYMBOLS)
        self.mask = torch.nn.Transformer.generate_square_subsequent_mask(CONTEXT)

    def forward(self, text: Any) -> Any:
        x = self.embedding(text) + self.positions
        for block in self.blocks:
            x = block(x, self.mask, is_causal=True)
        return self.head(self.norm(x)).reshape(-1, SYMBOLS)


@dataclass(frozen=True)
class Recipe:
    """The rate rises for the first tenth of the steps, and then falls to 0 along a cosine."""

    ours: Callable[[], nn.Module]
    theirs: Callable[[], Any]
    rule: str
    rate: float
    options: dict[str, float]
    max_norm: float | None = None


RECIPES = {
    "cnn": Recipe(our_cnn, their_cnn, "SGD", 0.05, {"momentum": 0.9, "weight_decay": 1e-5}),
    "lstm": Recipe(OurLstm, TheirLstm, "Adam", 0.01, {}, max_norm=1),
    "transformer": Recipe(OurTransformer, TheirTransformer, "AdamW", 0.01, {"weight_decay": 0.1}, max_norm=1),
}


class TheirRun:
    def __init__(self, recipe: Recipe, steps: int, seed: int = 0) -> None:
        torch.manual_seed(seed)
        self.network = recipe.theirs()
        self.max_norm = recipe.max_norm
        self.optimizer = getattr(torch.optim, recipe.rule)(self.network.parameters(), recipe.rate, **recipe.options)
        rise = steps // 10
        parts = [
            lr_scheduler.LinearLR(self.optimizer, 0.1, total_iters=rise),
            lr_scheduler.CosineAnnealingLR(self.optimizer, steps - rise),
        ]
        self.schedule = lr_scheduler.SequentialLR(self.optimizer, parts, [rise])

    def step(self, inputs: Array, labels: Array) -> float:
        self.optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(self.network(torch.from_numpy(inputs)), torch.from_numpy(labels))
        loss.backward()
        if self.max_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.max_norm)
        self.optimizer.step()
        self.schedule.step()
        return float(loss.item())

    def logits(self, inputs: Array) -> Array:
        with torch.no_grad():
            return np.asarray(self.network(torch.from_numpy(inputs)))


class OurRun:
    """It starts from the weights that `peer` has now."""

    def __init__(self, recipe: Recipe, steps: int, peer: TheirRun) -> None:
        self.network = recipe.ours()
        nn.load_weights(peer.network.state_dict(), self.network)
        rise = steps // 10
        schedule = nn.sequential_schedule(nn.warmup_schedule(rise, 0.1), rise, nn.cosine_schedule(steps - rise))
        rule = rv.Op(recipe.rule.lower(), **recipe.options)
        self.optimizer = nn.Optimizer(
            self.network.parameters(), rule, recipe.rate, schedule=schedule, max_norm=recipe.max_norm
        )
        self.program: rv.Program | None = None

    def eager_step(self, inputs: rv.TensorLike, labels: rv.TensorLike) -> rv.Tensor:
        self.optimizer.clear_gradients()
        loss = rv.cross_entropy(self.network(inputs), labels)
        loss.backward()
        self.optimizer.step()
        return loss

    def compile(self, inputs: Array, labels: Array) -> None:
        """For batches of any size."""
        ports = [rv.Port((None, *array.shape[1:]), array.dtype) for array in (inputs, labels)]
        self.program = rv.trace(self.eager_step, ports).compile()

    def step(self, inputs: Array, labels: Array) -> float:
        return float((self.program or self.eager_step)(inputs, labels))

    def logits(self, inputs: Array) -> Array:
        with rv.no_grad():
            return np.asarray(self.network(inputs))
