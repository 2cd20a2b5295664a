"""The C++ examples that train with modules, briefly."""

import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ranvier as rv

BIN = Path(__file__).resolve().parents[2] / "build/release/bin"
pytestmark = pytest.mark.skipif(not (BIN / "character_lstm").exists(), reason="the examples are not built")


def run(program, *arguments, status=0):
    result = subprocess.run([BIN / program, *map(str, arguments)], capture_output=True, encoding="utf-8", check=False)
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture
def stripes(tmp_path):
    """Noisy images in MNIST's format, whose class is the place of a bright stripe."""
    random = np.random.default_rng(0)
    for part, count in ("train", 650), ("t10k", 100):
        labels = random.integers(10, size=count, dtype=np.uint8)
        images = random.integers(128, size=(count, 28, 28), dtype=np.uint8)
        images[np.arange(count), 4 + 2 * labels] = 255
        (tmp_path / f"{part}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 0x803, count, 28, 28) + images.tobytes()
        )
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels.tobytes())
    return tmp_path


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_the_main_job_learns_and_resumes_with_the_same_bits(stripes, dtype):
    def train(epochs, file):
        options = ["--data", stripes, "--dtype", dtype, "--epochs", epochs, "--checkpoint", stripes / file]
        return run("train_with_modules", *options).stdout

    assert train(3, "whole").endswith("test accuracy 1.0000\n")
    train(2, "parts")
    assert "epoch 2/3" not in train(3, "parts")
    assert (stripes / "parts").read_bytes() == (stripes / "whole").read_bytes()


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_mobilenet_is_torchvisions(tmp_path):
    torch = pytest.importorskip("torch", reason="scripts/peers installs PyTorch")
    import torchvision

    torch.manual_seed(0)
    images, labels = torch.randn(4, 3, 64, 64), torch.tensor([3, 0, 9, 3])
    network = torchvision.models.mobilenet_v2(num_classes=10, dropout=0)
    norms = [module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        # With the initial statistics the activations would die away, and ReLU6 never reach its top.
        for norm in norms:
            norm.weight.uniform_(0.5, 2)
            norm.bias.uniform_(1, 4)
            norm.momentum = 1
        network(torch.randn(8, 3, 64, 64))
    for norm in norms:
        norm.momentum = 0.1
    before = {name: tensor.numpy().copy() for name, tensor in network.state_dict().items()}
    rv.safetensors.save(tmp_path / "before", before)
    rv.safetensors.save(tmp_path / "data", {"images": images.numpy(), "labels": labels.numpy()})

    files = ["--weights", tmp_path / "before", "--logits", tmp_path / "logits.npy", "--output", tmp_path / "after"]
    output = run(
        "mobilenet_v2", tmp_path / "data", *files, "--classes=10", "--dropout=0", "--steps=1", "--rate=1"
    ).stdout

    network.double()
    assert distance(np.load(tmp_path / "logits.npy"), network.eval()(images.double()).detach().numpy()) < 1e-4
    loss = torch.nn.functional.cross_entropy(network.train()(images.double()), labels)
    assert float(output.split()[-1]) == pytest.approx(loss.item(), abs=1e-4)

    loss.backward()
    after = {name: np.asarray(tensor) for name, tensor in rv.safetensors.load(tmp_path / "after").tensors.items()}
    assert after.keys() == before.keys()
    for name, buffer in network.named_buffers():
        assert distance(after[name], buffer.numpy()) < 1e-4, name
    # At a rate of 1, the step is the gradient.
    steps = np.concatenate([(before[name] - after[name]).ravel() for name, _ in network.named_parameters()])
    assert distance(steps, torch.cat([weight.grad.flatten() for weight in network.parameters()]).numpy()) < 1e-3


VERSE = "Über der Brücke 橋 steht ein Baum,\nund darunter fließt Wasser 🙂\n"
BRIEFLY = ["--steps=60", "--hidden=48", "--temperature=0", "--prompt=Über", f"--length={len(VERSE) - 4}"]


@pytest.mark.parametrize(
    ("encoding", "name", "newline"),
    [("utf-8", "UTF-8", "\n"), ("utf-8-sig", "UTF-8", "\r\n"), ("utf-16", "UTF-16", "\r")],
)
def test_the_character_lstm_learns_a_text_by_heart(tmp_path, encoding, name, newline):
    (tmp_path / "text").write_text(VERSE * 5, encoding, newline=newline)
    result = run("character_lstm", tmp_path / "text", "--encoding", name, *BRIEFLY)
    assert result.stderr.startswith(f"{5 * len(VERSE)} characters, {len(set(VERSE))} of them distinct")
    assert result.stdout == VERSE + "\n"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"a", [], "fewer than two characters"),
        (b"one\ntw\xf6\n", [], "is not UTF-8 text at line 2; --encoding"),
        ("one".encode("utf-16-le"), [], "is not UTF-8 text at line 1"),
        (b"one", ["--encoding=none"], "unknown encoding 'none'"),
        (b"one", ["--prompt=two"], "the prompt has 't'"),
        (b"one", ["--steps=-1"], "--steps takes a count"),
        (None, [], "cannot be read"),
    ],
)
def test_the_character_lstm_says_what_is_wrong(tmp_path, content, options, message):
    if content is not None:
        (tmp_path / "text").write_bytes(content)
    assert message in run("character_lstm", tmp_path / "text", *options, status=1).stderr


def test_the_character_lstm_writes_no_terminal_codes(tmp_path):
    (tmp_path / "text").write_text("\x1b[0m" * 9)
    assert run("character_lstm", tmp_path / "text", "--length=0", "--steps=0").stdout == "\ufffd\n"
