"""ResNets and MobileNetV2 as modules, with the parameter names of torchvision's."""

from collections.abc import Callable

import ranvier as rv
from ranvier import nn

CLASSES = 1000


def conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Conv:
    return nn.Conv(inputs, outputs, (kernel, kernel), stride=stride, padding=kernel // 2, groups=groups, bias=False)


def shortcut(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    return nn.Sequential(*([conv(inputs, outputs, 1, stride), nn.BatchNorm(outputs)] if inputs != outputs else []))


class BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        self.conv1, self.bn1 = conv(inputs, width, 3, stride), nn.BatchNorm(width)
        self.conv2, self.bn2 = conv(width, width, 3), nn.BatchNorm(width)
        self.downsample = shortcut(inputs, width, stride)

    def forward(self, x: rv.Tensor) -> rv.Tensor:
        y = rv.relu(self.bn1(self.conv1(x)))
        return rv.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class Bottleneck(nn.Module):
    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        outputs = width * self.expansion
        self.conv1, self.bn1 = conv(inputs, width), nn.BatchNorm(width)
        self.conv2, self.bn2 = conv(width, width, 3, stride), nn.BatchNorm(width)
        self.conv3, self.bn3 = conv(width, outputs), nn.BatchNorm(outputs)
        self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, x: rv.Tensor) -> rv.Tensor:
        y = rv.relu(self.bn1(self.conv1(x)))
        y = rv.relu(self.bn2(self.conv2(y)))
        return rv.relu(self.bn3(self.conv3(y)) + self.downsample(x))


class ResNet(nn.Module):
    def __init__(self, block: type[BasicBlock | Bottleneck], depths: list[int]) -> None:
        channels = 64
        self.conv1, self.bn1 = conv(3, channels, 7, 2), nn.BatchNorm(channels)
        stages = []
        for number, depth in enumerate(depths):
            width = 64 << number
            first = block(channels, width, 2 if number else 1)
            channels = width * block.expansion
            stages.append(nn.Sequential(first, *(block(channels, width, 1) for _ in range(depth - 1))))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.fc = nn.Linear(channels, CLASSES)

    def forward(self, images: rv.Tensor) -> rv.Tensor:
        x = rv.max_pool(rv.relu(self.bn1(self.conv1(images))), kernel=3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        logits: rv.Tensor = self.fc(rv.mean(x, axes=(2, 3)))
        return logits


def conv_norm_relu6(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    relu6 = rv.Op("clip", min=0, max=6)
    return nn.Sequential(conv(inputs, outputs, kernel, stride, groups), nn.BatchNorm(outputs), relu6)


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        wide = inputs * expansion
        widening = [conv_norm_relu6(inputs, wide)] if expansion > 1 else []
        depthwise = conv_norm_relu6(wide, wide, 3, stride, wide)
        self.conv = nn.Sequential(*widening, depthwise, conv(wide, outputs), nn.BatchNorm(outputs))
        self.has_residual = stride == 1 and inputs == outputs

    def forward(self, x: rv.Tensor) -> rv.Tensor:
        y: rv.Tensor = self.conv(x)
        return x + y if self.has_residual else y


class MobileNetV2(nn.Module):
    # Expansion, channels, blocks and stride.
    STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))

    def __init__(self, dropout: float = 0.2) -> None:
        channels = 32
        self.features = nn.Sequential(conv_norm_relu6(3, channels, 3, 2))
        for expansion, outputs, blocks, stride in self.STAGES:
            for number in range(blocks):
                self.features.append(InvertedResidual(channels, outputs, 1 if number else stride, expansion))
                channels = outputs
        self.features.append(conv_norm_relu6(channels, 1280))
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(1280, CLASSES))

    def forward(self, images: rv.Tensor) -> rv.Tensor:
        logits: rv.Tensor = self.classifier(rv.mean(self.features(images), axes=(2, 3)))
        return logits


MODELS: dict[str, Callable[..., nn.Module]] = {
    "resnet18": lambda: ResNet(BasicBlock, [2, 2, 2, 2]),
    "mobilenet_v2": MobileNetV2,
    "resnet50": lambda: ResNet(Bottleneck, [3, 4, 6, 3]),
}
