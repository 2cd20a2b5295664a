"""The examples that run whole models. Those on pretrained weights are judged by PyTorch."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import small_onnx

import ranvier as rv

torch = pytest.importorskip("torch", reason="scripts/peers installs PyTorch")
F = torch.nn.functional

ROOT = Path(__file__).resolve().parents[2]
CLASSIFY = ROOT / "build/release/bin/classify_image"
RUN_MODEL = ROOT / "build/release/bin/run_model"
GENERATE = ROOT / "examples/generate_text.py"


def fetch(repository, *files):
    """The folder that has these files, in the hub's own cache."""

    def last_line(*command):
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            pytest.skip(f"the weights of {repository} cannot be had: {result.stderr.strip()[-300:]}")
        return Path(result.stdout.splitlines()[-1])

    tools = last_line(ROOT / "scripts/python-env", "hub", "huggingface_hub==2.*")
    return last_line(tools / "bin/hf", "download", "--quiet", repository, "config.json", *files)


def torch_weights(folder):
    tensors = rv.safetensors.load(folder / "model.safetensors").tensors
    return {name.removeprefix("transformer."): torch.from_dlpack(tensor) for name, tensor in tensors.items()}


@pytest.mark.skipif(not RUN_MODEL.exists(), reason="the examples are not built")
def test_a_model_runs_from_c(tmp_path):
    ports = [small_onnx.port("x", ["batch", 3])], [small_onnx.port("y", ["batch", 4])]
    model = small_onnx.model([small_onnx.node("MatMul", ["x", "w"], ["y"])], *ports, {"w": small_onnx.WEIGHT})
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    shape, values = subprocess.check_output([RUN_MODEL, tmp_path / "model.onnx"], text=True).splitlines()
    assert (shape, json.loads(values)) == ("f32[1,4]", [small_onnx.WEIGHT.sum(0).tolist()])


@pytest.mark.skipif(not CLASSIFY.exists(), reason="the examples are not built")
def test_a_picture_is_classified_as_by_pytorch(tmp_path):
    import torchvision
    from PIL import Image

    folder = fetch("timm/resnet18.a1_in1k", "model.safetensors")
    rows, columns = np.mgrid[:300, :451]
    pixels = np.stack([rows // 20 + columns // 20, rows // 50, columns // 7], -1) % 2 * 200 + 20
    Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "picture.png")
    (tmp_path / "names.json").write_text(json.dumps({"id2label": {i: f"name{i}" for i in range(1000)}}))
    command = [CLASSIFY, folder, tmp_path / "picture.png", tmp_path / "names.json"]
    lines = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]

    network = torchvision.models.resnet18().eval().requires_grad_(False)
    network.load_state_dict(torch_weights(folder))
    square = F.interpolate(torch.tensor(pixels[:, 75:375]).permute(2, 0, 1)[None] / 255, 224, mode="area")
    image = torchvision.transforms.functional.normalize(square, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    probabilities, classes = network(image)[0].softmax(0).topk(5)
    assert [line[2:] for line in lines] == [[str(i), f"name{i}"] for i in classes.tolist()]
    np.testing.assert_allclose([float(line[0]) for line in lines], probabilities, rtol=1e-4, atol=1e-6)


def gpt2_logits(weights, config, tokens):
    """After each token, all at once and without a cache."""

    def layer(function, x, name):
        return function(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(x, weight, bias):
        return F.layer_norm(x, weight.shape, weight, bias)

    def dense(x, weight, bias):
        return x @ weight + bias

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: len(tokens)]
    for block in (f"h.{i}" for i in range(config["n_layer"])):
        parts = layer(dense, layer(norm, x, f"{block}.ln_1"), f"{block}.attn.c_attn")
        parts = parts.view(len(tokens), 3, config["n_head"], -1).permute(1, 2, 0, 3)
        mixed = F.scaled_dot_product_attention(*parts, is_causal=True).transpose(0, 1).flatten(1)
        x = x + layer(dense, mixed, f"{block}.attn.c_proj")
        hidden = F.gelu(layer(dense, layer(norm, x, f"{block}.ln_2"), f"{block}.mlp.c_fc"), approximate="tanh")
        x = x + layer(dense, hidden, f"{block}.mlp.c_proj")
    return layer(norm, x, "ln_f") @ weights["wte.weight"].T


def rounded_to_int8(weight, group_size):
    groups = weight.reshape(-1, group_size)
    scale = groups.abs().amax(1, keepdim=True) / 127
    return ((groups / scale).round() * scale).view(weight.shape)


@pytest.fixture(scope="module")
def distilgpt2():
    return fetch("distilbert/distilgpt2", "model.safetensors", "tokenizer.json")


def test_the_cache_gives_pytorchs_logits(distilgpt2):
    example = runpy.run_path(GENERATE)
    model = example["Gpt2"](distilgpt2)
    step = rv.trace(model, [rv.Port([None], "i64")]).compile()
    tokens = np.int64([464, 2068, 7586, 21831, 18045, 625, 262, 16931, 3290])
    found = np.stack([step(part) for part in np.split(tokens, [4, 5, 8])])

    weights = torch_weights(distilgpt2)
    for name, weight in weights.items():
        if name == "wte.weight":
            weights[name] = rounded_to_int8(weight, example["GROUP_SIZE"])
        elif ".c_" in name and name.endswith(".weight"):
            weights[name] = rounded_to_int8(weight.T, example["GROUP_SIZE"]).T
    expected = gpt2_logits(weights, model.config, torch.from_numpy(tokens))[[3, 4, 7, 8]].numpy()
    assert np.linalg.norm(found - expected) <= 1e-5 * np.linalg.norm(expected)


def test_text_is_generated_as_by_pytorch_in_f32(distilgpt2):
    tokenizers = pytest.importorskip("tokenizers", reason="scripts/peers --models installs tokenizers")
    prompt = "Monday, Tuesday, Wednesday,"
    command = [sys.executable, GENERATE, distilgpt2, prompt, "--tokens=6", "--temperature=0"]
    text = subprocess.check_output(command, text=True).removesuffix("\n")
    tokens = torch.tensor(tokenizers.Tokenizer.from_file(str(distilgpt2 / "tokenizer.json")).encode(text).ids)
    config = json.loads((distilgpt2 / "config.json").read_bytes())
    assert text.startswith(prompt + " Thursday")
    assert gpt2_logits(torch_weights(distilgpt2), config, tokens).argmax(1)[-7:-1].tolist() == tokens[-6:].tolist()
