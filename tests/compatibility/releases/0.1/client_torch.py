"""A PyTorch program written against release 0.1. It is never edited."""

import torch

from ranvier import torch as ranvier_torch

X = torch.tensor([[1.0, 2, 3], [4, 5, 6]])
WEIGHT = torch.tensor([[1.0, 1, 1], [1, 0, -1]])


def layer(x):
    return torch.relu(x @ WEIGHT.T)


assert torch.compile(layer, backend="ranvier", options={"freeze": True})(X).tolist() == [[6, 0], [15, 0]]
explanation = ranvier_torch.explain(layer, X, options={"leave_to_pytorch": ["aten.relu"]})
assert explanation.programs > 0
assert ["relu" in fallback.op for fallback in explanation.fallbacks] == [True]
