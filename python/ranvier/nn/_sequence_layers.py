"""The recurrent layers and attention, whose parameters are attributes under PyTorch's names."""

from typing import Literal

from ranvier._core import Tensor
from ranvier._types import TensorLike
from ranvier.nn._module import Layer


class Recurrent(Layer):
    """The input is [T,N,inputs], or [N,T,inputs] if `batch_first`. A state is [layers·directions,N,size] either way,
    and by default zeros. `lengths`, i32 or i64 [N], says how many steps of each sample are real."""

    def _run(self, **operands: TensorLike | None) -> tuple[Tensor, Tensor, Tensor]:
        return self._layer.recur(self._kind, operands)


class Rnn(Recurrent):
    """`output, hidden = layer(input)`, by the op `rnn`. `dropout` is on the output of each layer but the last."""

    def __init__(
        self,
        inputs: int,
        hidden: int,
        *,
        layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
        nonlinearity: Literal["tanh", "relu", "sigmoid"] = "tanh",
    ) -> None:
        super().__init__("Rnn", locals())

    def forward(
        self, input: TensorLike, state: TensorLike | None = None, *, lengths: TensorLike | None = None
    ) -> tuple[Tensor, Tensor]:
        return self._run(input=input, hidden=state, cell=None, lengths=lengths)[:2]


class Gru(Recurrent):
    """`output, hidden = layer(input)`, by the op `gru`. `dropout` is on the output of each layer but the last."""

    def __init__(
        self,
        inputs: int,
        hidden: int,
        *,
        layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__("Gru", locals())

    def forward(
        self, input: TensorLike, state: TensorLike | None = None, *, lengths: TensorLike | None = None
    ) -> tuple[Tensor, Tensor]:
        return self._run(input=input, hidden=state, cell=None, lengths=lengths)[:2]


class Lstm(Recurrent):
    """`output, (hidden, cell) = layer(input)`, by the op `lstm`. `projection` is the size to which the hidden state is
    projected, or 0. `dropout` is on the output of each layer but the last."""

    def __init__(
        self,
        inputs: int,
        hidden: int,
        *,
        layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
        projection: int = 0,
    ) -> None:
        super().__init__("Lstm", locals())

    def forward(
        self,
        input: TensorLike,
        state: tuple[TensorLike, TensorLike] | None = None,
        *,
        lengths: TensorLike | None = None,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        if state is not None and not (isinstance(state, tuple | list) and len(state) == 2):
            raise TypeError("Lstm: state must be a pair of tensors, (hidden, cell)")
        hidden, cell = state or (None, None)
        result = self._run(input=input, hidden=hidden, cell=cell, lengths=lengths)
        return result[0], result[1:]


class MultiheadAttention(Layer):
    """Its tensors are [tokens,N,features], or [N,tokens,features] if `batch_first`. `dropout` is on the softmax, and
    takes memory for every pair of a query and a key, which is otherwise not needed."""

    def __init__(
        self,
        features: int,
        heads: int,
        *,
        dropout: float = 0,
        bias: bool = True,
        key_features: int | None = None,
        value_features: int | None = None,
        batch_first: bool = False,
    ) -> None:
        super().__init__("MultiheadAttention", locals())

    def forward(
        self,
        query: TensorLike,
        key: TensorLike | None = None,
        value: TensorLike | None = None,
        *,
        mask: TensorLike | None = None,
        key_padding_mask: TensorLike | None = None,
        causal: bool = False,
    ) -> Tensor:
        """Returns the output alone. The key is by default the query, and the value the key.

        For L queries and S keys, `mask` is [L,S] or [N·heads,L,S], and `key_padding_mask` [N,S]. Each is a term of the
        scores, or boolean and true where the key is hidden. If `causal`, query i sees no key after key i.
        """
        masks = {"mask": mask, "key_padding_mask": key_padding_mask, "causal": causal}
        return self._layer.attend({"query": query, "key": key, "value": value, **masks})
