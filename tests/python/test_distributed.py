"""Data parallelism as Python sees it. tests/mpi has the corners."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pages import ROOT, blocks

import ranvier as rv
from ranvier import nn

PACKAGE = Path(rv._core.__file__).parent
GUIDE = blocks("python", "distributed.md")[0].code
needs_mpi = pytest.mark.skipif(not any(PACKAGE.glob("libranvier_mpi.*")), reason="needs scripts/setup mpi")


def run(code, ranks=0, **environment):
    launcher = [ROOT / "scripts/mpirun-local", "-n", str(ranks)] if ranks else []
    environment = {**os.environ, "RANVIER_NUM_THREADS": "1", **environment}
    command = [*launcher, sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60, check=False)


def test_a_lone_rank_needs_no_mpi():
    world = nn.Communicator()
    weight = rv.full(2, 3.0).set_requires_grad()
    nn.DataParallel(world, {"weight": weight}).backward(rv.sum(weight * weight))
    assert (world.rank, world.rank_count, weight.grad.numpy().tolist()) == (0, 1, [6, 6])
    assert world.average(np.float32([1, 2])).numpy().tolist() == [1, 2]
    with pytest.raises(ValueError, match="the root is 1, but the ranks are 0 to 0"):
        world.broadcast({"weight": weight}, root=1)


def test_the_package_loads_without_mpi_and_says_what_it_lacks(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "ranvier", ignore=shutil.ignore_patterns("libranvier_mpi.*"))
    # An empty file comes before any that the system has.
    for library in PACKAGE.glob("libranvier_mpi.*"):
        (tmp_path / library.name).touch()
    result = run("import ranvier; ranvier.nn.mpi_world()", PYTHONPATH=str(tmp_path), LD_LIBRARY_PATH=str(tmp_path))
    assert re.search(r"UnsupportedError: mpi_world: .*libranvier_mpi.*; install MPI", result.stderr), result.stderr


@needs_mpi
def test_two_ranks_of_the_guide_learn_what_one_does_on_twice_the_batch(tmp_path):
    def learned(code, ranks):
        saved = f"np.save({str(tmp_path)!r} + f'/{{world.rank}}_of_{{world.rank_count}}', net.weight.numpy())"
        result = run(code.replace("epoch < 3", "epoch < 1") + saved, ranks)
        assert result.returncode == 0, result.stderr
        return [np.load(file) for file in tmp_path.glob(f"*_of_{ranks or 1}.npy")]

    (alone,) = learned(GUIDE.replace("batch_size=8", "batch_size=16"), 0)
    first, second = learned(GUIDE, 2)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, alone, rtol=1e-5)
    np.testing.assert_allclose(first, [[2, -3]], atol=0.05)


@needs_mpi
def test_an_exception_on_one_rank_ends_a_job_of_compiled_steps():
    code = """
import ranvier as rv
world = rv.nn.mpi_world()
weight = rv.zeros(1).set_requires_grad()
parallel = rv.nn.DataParallel(world, {"weight": weight})

def gradient(x):
    parallel.backward(rv.sum(weight * x))
    return weight.grad

step = rv.trace(gradient, [rv.Port((1,))]).compile()
assert step(rv.full(1, 2 + 2 * world.rank)).item() == 3
if world.rank == 1:
    raise KeyError("bad example")
step(rv.zeros(1))
"""
    result = run(code, 2)
    assert result.returncode != 0
    assert "bad example" in result.stderr
    assert "rank 1 has left the job" in result.stderr
