"""Makes the ONNX models that benchmarks/report_models.py times, unless they are there.

The ResNets and the transformers have pretrained weights, from Hugging Face. The others have torchvision's architecture,
seeded weights, and batch-norm statistics from passes over random pictures, so that their outputs are not near zero.
It needs `scripts/peers --models`.
"""

import argparse
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision
from model_cases import MODEL_FOLDER, pictures
from torch import Tensor, nn

OPSET = 17
OPEN_IMAGE = {0: "batch", 2: "height", 3: "width"}
OPEN_TEXT = {0: "batch", 1: "tokens"}


def download(repository: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(repository, file))


def export(
    module: nn.Module, path: Path, inputs: dict[str, Tensor], outputs: list[str], axes: dict[str, dict[int, str]]
) -> None:
    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )


def settle_batch_norms(module: nn.Module, size: int) -> nn.Module:
    momenta = {layer: layer.momentum for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)}
    for layer in momenta:
        layer.reset_running_stats()
        layer.momentum = None
    with torch.no_grad():
        module.train()(torch.from_numpy(pictures(16, size, size, seed=1)))
    for layer, momentum in momenta.items():
        layer.momentum = momentum
    return module


def export_classifier(module: nn.Module, path: Path) -> None:
    image = torch.from_numpy(pictures(1, 224, 224))
    export(module, path, {"image": image}, ["logits"], {"image": OPEN_IMAGE, "logits": {0: "batch"}})


def resnet(name: str, path: Path) -> None:
    from safetensors.torch import load_file

    module = torchvision.models.get_model(name)
    module.load_state_dict(load_file(download(f"timm/{name}.a1_in1k", "model.safetensors")))
    export_classifier(module, path)


def mobilenet_v2(path: Path) -> None:
    export_classifier(settle_batch_norms(torchvision.models.mobilenet_v2(), 224), path)


class Heads(nn.Module):  # type: ignore[misc, unused-ignore]
    """A detector without its post-processing."""

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.backbone = detector.backbone
        self.head = detector.head

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        heads = self.head(list(self.backbone(image).values()))
        return heads["bbox_regression"], heads["cls_logits"]


def ssdlite_detector() -> Any:
    classes = 91
    detector = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=classes)
    # As after training, most anchors are background and a few hundred are not.
    with torch.no_grad():
        for head in detector.head.classification_head.module_list:
            head[1].weight *= 3
            head[1].bias[::classes] = 12
    settle_batch_norms(Heads(detector), 320)
    return detector


def ssdlite(path: Path) -> None:
    anchors = {0: "batch", 1: "anchors"}
    axes = {"image": OPEN_IMAGE, "offsets": anchors, "logits": anchors}
    image = torch.from_numpy(pictures(1, 320, 320))
    export(Heads(ssdlite_detector()), path, {"image": image}, ["offsets", "logits"], axes)


def ssdlite_detections(path: Path) -> None:
    outputs = ["boxes", "scores", "labels"]
    axes = {"image": {2: "height", 3: "width"}} | {name: {0: "detections"} for name in outputs}
    export(ssdlite_detector(), path, {"image": torch.from_numpy(pictures(1, 320, 320))}, outputs, axes)


def minilm(path: Path) -> None:
    shutil.copyfile(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


class Logits(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits


def distilgpt2(path: Path) -> None:
    from transformers import GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", attn_implementation="eager")
    tokens = torch.arange(16).reshape(2, 8)
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    export(Logits(model), path, inputs, ["logits"], dict.fromkeys([*inputs, "logits"], OPEN_TEXT))


def resnet50_int8(path: Path) -> None:
    from onnxruntime import quantization

    feeds = ({"image": pictures(1, 224, 224, seed)} for seed in range(1, 9))

    class Calibration:
        def get_next(self) -> Any:
            return next(feeds, None)

    quantization.quantize_static(
        make("resnet50", path.parent),
        path,
        Calibration(),
        quant_format=quantization.QuantFormat.QDQ,
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )


def minilm_int8(path: Path) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(make("minilm", path.parent), path, per_channel=True, reduce_range=True)


# Without a dot product of bytes ONNX Runtime's sums saturate, unless the weights have 7 bits: hence `reduce_range`.
MAKERS: dict[str, Callable[[Path], None]] = {
    "resnet18": lambda path: resnet("resnet18", path),
    "resnet50": lambda path: resnet("resnet50", path),
    "mobilenet_v2": mobilenet_v2,
    "ssdlite": ssdlite,
    "minilm": minilm,
    "distilgpt2": distilgpt2,
    "ssdlite_detections": ssdlite_detections,
    "resnet50_int8": resnet50_int8,
    "minilm_int8": minilm_int8,
}


def make(name: str, folder: Path) -> Path:
    path = folder / f"{name}.onnx"
    if not path.exists():
        partial = folder / f"{name}.partial.onnx"
        torch.manual_seed(0)
        MAKERS[name](partial)
        partial.replace(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(MAKERS)}")
    parser.add_argument("--models", type=Path, default=MODEL_FOLDER, metavar="FOLDER", help="by default %(default)s")
    settings = parser.parse_args()
    if unknown := set(settings.names) - set(MAKERS):
        parser.error(f"there is no model named {', '.join(sorted(unknown))}")
    settings.models.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")  # The exporter warns of each size that it traces.
    for name in settings.names or MAKERS:
        print(make(name, settings.models), flush=True)


if __name__ == "__main__":
    main()
