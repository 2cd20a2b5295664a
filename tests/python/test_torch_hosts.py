"""torch.compile with Ranvier, among PyTorch's threads and processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch", reason="scripts/peers installs PyTorch")


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    command = [sys.executable, Path(__file__).with_name("torch_host.py"), tmp_path_factory.mktemp("ranks") / "store"]
    environment = {name: value for name, value in os.environ.items() if name != "RANVIER_NUM_THREADS"}
    return subprocess.run(
        command, capture_output=True, text=True, timeout=600, env=environment | {"RANVIER_STRICT": "1"}
    )


def test_the_backend_is_found_by_name_and_works_on_pytorchs_threads(host):
    assert "threads passed" in host.stdout, host.stderr


def test_forked_loader_workers_run_a_compiled_model(host):
    assert "loader passed" in host.stdout, host.stderr


def test_two_ranks_train_as_they_do_eagerly(host):
    assert (host.returncode, "ranks passed" in host.stdout) == (0, True), host.stderr


def test_the_package_alone_does_not_import_pytorch():
    subprocess.run([sys.executable, "-c", "import ranvier, sys; assert 'torch' not in sys.modules"], check=True)
