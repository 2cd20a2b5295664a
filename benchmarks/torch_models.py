"""The PyTorch models on which the backend of torch.compile is checked and timed, with seeded weights and inputs.

The transformers need `scripts/peers --models`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torchvision
from models import Heads, Logits, settle_batch_norms, ssdlite_detector
from torch import Tensor, nn

TOKENS = 128


class UNet(nn.Module):  # type: ignore[misc, unused-ignore]
    """Ronneberger, Fischer and Brox's network, with padded convolutions and batch norms."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512), classes: int = 2) -> None:
        super().__init__()
        self.down = nn.ModuleList(self.block(a, b) for a, b in zip((3, *widths), widths, strict=False))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, stride=2) for width in widths[-2::-1])
        self.up = nn.ModuleList(self.block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], classes, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        layers: list[nn.Module] = []
        for width in (inputs, outputs):
            layers += [nn.Conv2d(width, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Any:
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for widen, block in zip(self.widen, self.up, strict=True):
            x = block(torch.cat([skips.pop(), widen(x)], dim=1))
        return self.head(x)


def classifier(name: str) -> nn.Module:
    module = torchvision.models.get_model(name)
    if name == "vit_b_16":
        # Its head starts at zero, which would hide every error before it.
        nn.init.normal_(module.heads.head.weight, std=0.02)
    if name == "convnext_tiny":
        # And each of its blocks is scaled by a millionth.
        for key, parameter in module.named_parameters():
            if key.endswith("layer_scale"):
                nn.init.constant_(parameter, 0.1)
    return module


class Classifies(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        import transformers

        self.model = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig())

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def distilgpt2() -> nn.Module:
    import transformers

    return Logits(transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)))


@dataclass(frozen=True)
class Model:
    make: Callable[[], nn.Module]
    # Of an image; none for text.
    side: int | None = 224

    def module(self, *, training: bool, channels_last: bool = True) -> nn.Module:
        torch.manual_seed(0)
        module = self.make()
        if not training and any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules()):
            settle_batch_norms(module, 96)
        return module.train(training).to(memory_format=layout(channels_last))

    def inputs(self, batch: int, *, channels_last: bool = True, size: int | None = None) -> tuple[Tensor, ...]:
        generator = torch.Generator().manual_seed(1)
        if self.side:
            images = torch.randn(batch, 3, size or self.side, size or self.side, generator=generator)
            return (images.contiguous(memory_format=layout(channels_last)),)
        tokens = torch.randint(1000, 30000, (batch, size or TOKENS), generator=generator)
        mask = torch.ones_like(tokens)
        mask[1::2, -(tokens.shape[1] // 4) :] = 0
        return tokens, mask


def layout(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


MODELS = {
    "ResNet-50": Model(lambda: classifier("resnet50")),
    "MobileNetV2": Model(lambda: classifier("mobilenet_v2")),
    "MobileNetV3": Model(lambda: classifier("mobilenet_v3_large")),
    "EfficientNet-B0": Model(lambda: classifier("efficientnet_b0")),
    "ConvNeXt-Tiny": Model(lambda: classifier("convnext_tiny")),
    "ViT-B/16": Model(lambda: classifier("vit_b_16")),
    "SSDLite": Model(lambda: Heads(ssdlite_detector()), 320),
    "U-Net": Model(UNet, 128),
    "DistilBERT": Model(Classifies, None),
    "distilgpt2": Model(distilgpt2, None),
}
