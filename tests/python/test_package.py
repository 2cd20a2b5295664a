"""The stubs, the command and the example."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from ranvier import _core, _signatures

ROOT = Path(__file__).resolve().parents[2]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_the_stubs_of_the_ops_are_fresh():
    committed = (ROOT / "python/ranvier/_ops.pyi").read_text(encoding="utf-8")
    assert committed == _signatures.stub_file(), "run scripts/generate"


def test_the_stubs_of_the_extension_name_what_it_has():
    def declared(scope):
        return {
            node.target.id if isinstance(node, ast.AnnAssign) else getattr(node, "name", "_") for node in scope.body
        }

    stubs = ast.parse((ROOT / "python/ranvier/_core.pyi").read_text(encoding="utf-8"))
    assert public(declared(stubs)) == public(dir(_core))
    for node in stubs.body:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            kind = getattr(_core, node.name)
            assert declared(node) <= set(dir(kind))
            assert public(declared(node)) == public(vars(kind))


def test_the_command_is_in_the_package():
    result = python("-m", "ranvier", "bench", "--mode=C", "--matmul", "2x3:3x4")
    assert (result.returncode, "2x3:3x4" in result.stdout) == (0, True)
    result = python("-m", "ranvier", "juggle")
    assert (result.returncode, "juggle" in result.stderr) == (2, True)


@pytest.mark.skipif(not Path("/usr/share/datasets/fashion-mnist").is_dir(), reason="needs scripts/setup data")
def test_the_example_learns():
    result = python(ROOT / "examples/train_fashion_mnist.py", "--steps=100")
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[-1]) > 0.6
