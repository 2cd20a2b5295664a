"""For each ATen op, a function that computes it with Ranvier's ops."""

from ranvier.torch._rules import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    bags,
    contractions,
    creation,
    functions,
    indexing,
    logic,
    losses,
    movement,
    norms,
    pooling,
    quantized,
    random,
    reductions,
    resampling,
    rotary,
    subscripts,
    views,
)
from ranvier.torch._rules.rule import RULES as RULES
from ranvier.torch._rules.rule import Call as Call
