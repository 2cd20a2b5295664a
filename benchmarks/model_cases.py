"""The models that are measured, and their inputs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MODEL_FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ranvier/models"

Feeds = dict[str, NDArray[Any]]


def pictures(count: int, height: int, width: int, seed: int = 0) -> NDArray[np.float32]:
    """Noise whose amplitude falls with its frequency, as a photograph's does."""
    noise = np.random.default_rng(seed).standard_normal((count, 3, height, width))
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    images = np.fft.irfft2(np.fft.rfft2(noise) / (frequency + 1 / max(height, width)), (height, width))
    return np.ascontiguousarray(images / images.std(), np.float32)


@dataclass(frozen=True)
class Case:
    title: str
    model: str
    # The height and width of one picture, or the number of texts and of tokens in each.
    size: tuple[int, int]

    @property
    def reads_text(self) -> bool:
        return self.model.startswith(("minilm", "distilgpt2"))

    def feeds(self, size: tuple[int, int] | None = None) -> Feeds:
        size = size or self.size
        if not self.reads_text:
            return {"image": pictures(1, *size)}
        tokens = np.random.default_rng(0).integers(1000, 30000, size)
        feeds = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
        return feeds | ({"token_type_ids": np.zeros_like(tokens)} if self.model.startswith("minilm") else {})

    def comparable(self, outputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        """Rounding changes the order of detections with close scores, so they are sorted by label and place."""
        if self.model != "ssdlite_detections":
            return outputs
        boxes, _, labels = outputs
        order = np.lexsort((boxes @ [1, 2, 3, 5], labels))
        return [output[order] for output in outputs]


# The goals for speed and memory are for these.
MAIN_CASES = [
    Case("ResNet-18", "resnet18", (224, 224)),
    Case("ResNet-50", "resnet50", (224, 224)),
    Case("MobileNetV2", "mobilenet_v2", (224, 224)),
    Case("SSDLite-MobileNetV3", "ssdlite", (320, 320)),
    Case("MiniLM, 16 tokens", "minilm", (1, 16)),
    Case("MiniLM, 128 tokens", "minilm", (1, 128)),
    Case("distilgpt2, 16 tokens", "distilgpt2", (1, 16)),
    Case("distilgpt2, 128 tokens", "distilgpt2", (1, 128)),
]
OTHER_CASES = [
    Case("SSDLite with post-processing", "ssdlite_detections", (320, 320)),
    Case("ResNet-50, int8", "resnet50_int8", (224, 224)),
    Case("MiniLM, int8, 16 tokens", "minilm_int8", (1, 16)),
    Case("MiniLM, int8, 128 tokens", "minilm_int8", (1, 128)),
]
