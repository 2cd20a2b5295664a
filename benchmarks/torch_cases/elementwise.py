"""The element-wise ops that oneDNN lacks, on the tensors of BERT-base and ResNet-50 that meet them."""

from collections.abc import Iterator
from functools import partial

import torch

import ranvier
from torch_cases import Case, both, normal


def cases() -> Iterator[Case]:
    for batch in (1, 16):
        tokens = f"[{batch},128,768]"
        x, their_x = normal(batch, 128, 768)
        positive, their_positive = both(their_x.abs() + 0.1)
        for name in ("sin", "cos", "erf", "floor", "sign"):
            yield Case(f"{name} {tokens}", partial(getattr(ranvier, name), x), partial(getattr(torch, name), their_x))
        yield Case(f"rsqrt {tokens}", partial(ranvier.rsqrt, positive), partial(torch.rsqrt, their_positive))
        yield Case(f"pow {tokens}", partial(ranvier.pow, positive, x), partial(torch.pow, their_positive, their_x))
        yield Case(f"less {tokens}", partial(ranvier.less, x, positive), partial(torch.lt, their_x, their_positive))
        for name, dtype in (("bf16", torch.bfloat16), ("f16", torch.float16)):
            yield Case(f"cast to {name} {tokens}", partial(ranvier.cast, x, dtype=name), partial(their_x.to, dtype))

        scores, their_scores = normal(batch, 12, 128, 128)
        mask, their_mask = both(torch.rand(batch, 1, 1, 128) < 0.8)
        least, their_least = both(torch.tensor(-1e9))
        yield Case(
            f"where, masking scores [{batch},12,128,128]",
            partial(ranvier.where, mask, scores, least),
            partial(torch.where, their_mask, their_scores, their_least),
        )
        causal, their_causal = both(torch.ones(128, 128, dtype=torch.bool).tril())
        yield Case(
            f"logical_and of masks [{batch},1,128,128]",
            partial(ranvier.logical_and, mask, causal),
            partial(torch.logical_and, their_mask, their_causal),
        )
        ids, their_ids = both(torch.randint(30522, (batch, 128)))
        yield Case(f"add i64 [{batch},128]", partial(ranvier.add, ids, ids), partial(torch.add, their_ids, their_ids))
        image, their_image = both(torch.randint(256, (batch, 3, 224, 224), dtype=torch.uint8))
        yield Case(f"cast from u8 [{batch},3,224,224]", partial(ranvier.cast, image), their_image.float)
