"""Every op and its gradients against PyTorch in float64, on seeded random shapes, options and layouts.

Our reference can share a misunderstanding with our kernels, so both are judged here: the kernels in f32 on a strict
engine, and the reference in f64, for which only copies and arithmetic have kernels.
RANVIER_ORACLE_ROUNDS multiplies the number of trials.
"""

import importlib
import os
from pathlib import Path

import numpy as np
import pytest

import ranvier

pytest.importorskip("torch", reason="the oracle needs PyTorch, which scripts/peers installs")

from oracle_draws import Draw

pytestmark = pytest.mark.usefixtures("pytorch_on_one_thread")

ROUNDS = int(os.environ.get("RANVIER_ORACLE_ROUNDS", "1"))

# Each counterpart, with its number of trials and the ops that it judges, from the modules beside this one.
COUNTERPARTS = {}
for path in sorted(Path(__file__).parent.glob("oracle_*.py")):
    COUNTERPARTS |= getattr(importlib.import_module(path.stem), "COUNTERPARTS", {})


def test_every_op_has_a_counterpart():
    assert {op for _, ops in COUNTERPARTS.values() for op in ops} == set(ranvier.op_names())


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("judged", ["kernels", "reference"])
@pytest.mark.parametrize("counterpart", COUNTERPARTS, ids=lambda counterpart: counterpart.__name__)
def test_agrees_with_pytorch(counterpart, judged):
    trials, _ = COUNTERPARTS[counterpart]
    dtype = np.float32 if judged == "kernels" else np.float64
    if counterpart.__name__ in ("quantized_conv", "quantized_matmul"):
        dtype = np.float32  # That of its scales.
    with ranvier.Stream(ranvier.Engine(strict=judged == "kernels")):
        for trial in range(trials * ROUNDS):
            draw = Draw(f"{counterpart.__name__} {judged} {trial}", dtype)
            try:
                counterpart(draw)
            except Exception as error:
                error.add_note("\n".join(draw.notes))
                raise
            assert draw.comparisons > 0
