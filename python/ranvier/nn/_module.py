"""The tree of named tensors, and its leaves, which are the library's modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from ranvier import _core
from ranvier._core import Buffer, Parameter, Tensor
from ranvier._types import DTypeLike, TensorLike


def members(items: Iterable[tuple[Any, Any]], inside: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The modules, parameters and buffers among `items` and in their lists, tuples and dictionaries."""
    for key, value in items:
        if isinstance(value, Module | Parameter | Buffer):
            yield str(key), value
        elif isinstance(value, list | tuple | dict) and id(value) not in inside:
            inner = value.items() if isinstance(value, dict) else enumerate(value)
            for name, member in members(inner, (*inside, id(value))):
                yield f"{key}.{name}", member


class Module:
    """A network assigns its parts to attributes in `__init__`, and defines `forward`.

    A part is a Module, a Parameter or a Buffer, or a list, a tuple or a dictionary that holds some.
    """

    _training = True
    _precision: np.dtype[Any] = np.dtype(np.float32)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.forward(*arguments, **keywords)

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(vars(self).get(name), Parameter | Buffer) and not isinstance(value, Parameter | Buffer | None):
            raise TypeError(
                f"{type(self).__name__}: a {type(value).__name__} in place of '{name}' would no longer be trained or "
                f"saved; write into it with {name}[...] = values"
            )
        super().__setattr__(name, value)

    def _walk(self, prefix: str = "", ancestors: tuple[Module, ...] = ()) -> Iterator[tuple[str, Module]]:
        """Each module under each prefix that it has. A reference to an ancestor is passed over."""
        if not any(self is ancestor for ancestor in ancestors):
            yield prefix, self
            for name, member in members(vars(self).items()):
                if isinstance(member, Module):
                    yield from member._walk(f"{prefix}{name}.", (*ancestors, self))

    def modules(self) -> list[Module]:
        """It and all the modules below it, each once."""
        return list({id(module): module for _, module in self._walk()}.values())

    def state(self) -> dict[str, Tensor]:
        """The parameters and the buffers themselves, under all their names, as in PyTorch's `state_dict`."""
        state: dict[str, Tensor] = {}
        for prefix, module in self._walk():
            tensors = [named for named in members(vars(module).items()) if isinstance(named[1], Tensor)]
            for name, tensor in sorted(tensors, key=lambda named: isinstance(named[1], Buffer)):
                if state.setdefault(prefix + name, tensor) is not tensor:
                    raise ValueError(f"{type(self).__name__}: two tensors have the name {prefix + name!r}")
        return state

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Its own and its parts', each once, however many names it has."""
        found: dict[int, tuple[str, Parameter]] = {}
        for name, tensor in Module.state(self).items():
            if isinstance(tensor, Parameter):
                found.setdefault(id(tensor), (name, tensor))
        return list(found.values())

    def parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters()]

    @property
    def training(self) -> bool:
        """Whether dropout drops, and batch norms use and remember the batch's statistics. It starts true."""
        return self._training

    def set_training(self, training: bool) -> None:
        """For its parts too."""
        for module in self.modules():
            module._training = bool(training)
            if isinstance(module, Layer):
                module._layer.set_training(module._training)

    @property
    def precision(self) -> np.dtype[Any]:
        """The type of the activations that dense, convolution, embedding, recurrent and attention layers return:
        f32, as at the start, or bf16. Parameters, their gradients and statistics stay f32."""
        return self._precision

    def set_precision(self, precision: DTypeLike) -> None:
        """For its parts too."""
        dtype = _core.TensorSpec((), precision).dtype
        if dtype.name not in ("float32", "bfloat16"):
            raise ValueError(f"set_precision: the precision is {dtype.name}, but must be f32 or bf16")
        for module in self.modules():
            module._precision = dtype
            if isinstance(module, Layer):
                module._layer.set_precision(dtype)

    def _summary(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return "\n".join(f"  {name[:-1]}: " * bool(name) + module._summary() for name, module in self._walk())


class Fixed(Module):
    """Has attributes for tensors that the library holds, and would go on using if they were replaced."""

    _fixed: tuple[str, ...] = ()

    def _fix(self, name: str, tensor: Tensor | None) -> None:
        first, _, rest = name.partition(".")
        if rest:
            vars(self).setdefault(first, Fixed())._fix(rest, tensor)
        else:
            vars(self)[first] = tensor
        self._fixed = (*self._fixed, first)

    def _refuse(self, name: str) -> NoReturn:
        raise AttributeError(f"{type(self).__name__}: '{name}' can be written into, but not replaced or removed")

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._fixed and value is not vars(self)[name]:
            self._refuse(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in self._fixed:
            self._refuse(name)
        super().__delattr__(name)


class Layer(Fixed):
    """One of the library's modules, made from the `locals()` of a constructor."""

    def __init__(self, kind: str, arguments: Mapping[str, object]) -> None:
        keywords = {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        self._kind = kind
        self._layer = _core.Layer(kind, keywords)
        self._options = ", ".join(f"{name}={value!r}" for name, value in keywords.items())
        for name, tensor in self._layer.state().items():
            self._fix(name, tensor)

    def _summary(self) -> str:
        return f"{type(self).__name__}({self._options})"

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {self._kind} cannot be copied or pickled: make another network, and use load_weights")


class UnaryLayer(Layer):
    def forward(self, input: TensorLike) -> Tensor:
        return self._layer.forward(self._kind, input)


class WeightedLayer(UnaryLayer):
    """A weight or a bias that it does not have is None. Assigning another layer's `weight` ties the two."""

    weight: Parameter
    bias: Parameter

    def __init__(self, kind: str, arguments: Mapping[str, object]) -> None:
        super().__init__(kind, arguments)
        for name in ("weight", "bias"):
            self._fix(name, vars(self).get(name))

    def __setattr__(self, name: str, value: object) -> None:
        if name == "weight" and isinstance(value, Parameter) and value is not self.weight:
            self._layer.set_weight(value)
            vars(self)[name] = value
        super().__setattr__(name, value)
