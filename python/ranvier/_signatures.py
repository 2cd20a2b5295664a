"""Turns an op's schema into a Python function, and into that function's type stub."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from ranvier import _core
from ranvier._types import DTypeLike, TensorLike

if TYPE_CHECKING:
    from ranvier._core import _Operand, _Option, _Schema

OPTION_TYPES = {
    "boolean": "bool",
    "integer": "int",
    "real": "float",
    "integers": "int | Sequence[int]",
    "reals": "float | Sequence[float]",
}
DOCSTRING_WIDTH = 100


def default_of(option: _Option) -> object:
    """One value for all axes is shown as it is usually written, without its tuple."""
    value = option.default
    return value[0] if isinstance(value, tuple) and len(value) == 1 else value


def option_parameter(option: _Option) -> str:
    kind = OPTION_TYPES.get(option.type) or f"Literal{option.choices}"
    if option.name.endswith("dtype"):
        kind = "DTypeLike"
    return f"{option.name}: {kind}{' | None' if option.optional else ''} = {default_of(option)!r}".replace("'", '"')


def input_parameter(operand: _Operand, later: Sequence[_Operand]) -> str:
    kind = "Sequence[TensorLike]" if operand.is_list else "TensorLike"
    if not operand.optional:
        return f"{operand.name}: {kind}"
    return f"{operand.name}: {kind} | None{' = None' if all(other.optional for other in later) else ''}"


def header(schema: _Schema) -> str:
    parameters = [input_parameter(operand, schema.inputs[i + 1 :]) for i, operand in enumerate(schema.inputs)]
    keywords = [option_parameter(option) for option in schema.options]
    kinds = ["list[Tensor]" if output.is_list else "Tensor" for output in schema.outputs]
    result = f"tuple[{', '.join(kinds)}]" if len(kinds) > 1 else "".join(kinds) or "None"
    if any(output.optional for output in schema.outputs):
        result = "Any"  # A union would make every caller narrow it.
    if kinds == ["Tensor"]:
        keywords.append("out: TensorLike | None = None")
    elif kinds:
        keywords.append("out: TensorLike | Sequence[TensorLike | None] | None = None")
    if keywords:
        parameters += ["*", *keywords]
    lines = "".join(f"    {parameter},\n" for parameter in parameters)
    return f"def {schema.name}(\n{lines}) -> {result}:\n"


def docstring(schema: _Schema) -> str:
    def section(title: str, entries: Sequence[tuple[str, str]]) -> list[str]:
        lines = [
            textwrap.fill(f"{name}: {doc}", DOCSTRING_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
            for name, doc in entries
        ]
        return ["\n".join([title, *lines])] if lines else []

    arguments = [(item.name, item.doc + " Changed in place." * item.mutated) for item in schema.inputs]
    arguments += [(option.name, option.doc) for option in schema.options]
    if schema.outputs:
        arguments.append(("out", "Where to write the result. By default it is allocated."))
    results = [(output.name, output.doc) for output in schema.outputs]
    summary = textwrap.fill(schema.doc, DOCSTRING_WIDTH)
    return "\n\n".join([summary, *section("Args:", arguments), *section("Returns:", results)])


def make_function(name: str) -> Any:
    """A real function, so that Python itself binds the arguments: quickly, and with its usual errors."""
    schema = _core.schema(name)
    inputs = "".join(f"{operand.name}, " for operand in schema.inputs)
    options = "".join(f"{option.name}, " for option in schema.options)
    body = f"    return _apply(_op, _defaults, ({inputs}), ({options}), {'out' if schema.outputs else 'None'})\n"
    scope: dict[str, Any] = {"__name__": "ranvier", "_apply": _core.apply, "_op": _core.Op(name)}
    scope.update(Any=Any)
    scope.update(DTypeLike=DTypeLike, Literal=Literal, Sequence=Sequence, Tensor=_core.Tensor, TensorLike=TensorLike)
    exec(compile(header(schema) + body, f"<ranvier.{name}>", "exec"), scope)
    function = scope[name]
    scope["_defaults"] = tuple(function.__kwdefaults__[option.name] for option in schema.options)
    function.__doc__ = docstring(schema)
    return function


def stub_file() -> str:
    """The text of _ops.pyi."""
    parts = [
        "# Made from the op records by scripts/generate. Do not edit.\n"
        "from collections.abc import Sequence\n"
        "from typing import Any, Literal\n\n"
        "from ranvier._core import Tensor\n"
        "from ranvier._types import DTypeLike, TensorLike\n"
    ]
    for schema in map(_core.schema, _core.op_names()):
        text = docstring(schema).replace("\\", "\\\\").replace('"""', r"\"\"\"")
        parts.append(header(schema) + textwrap.indent(f'"""{text}\n"""\n', " " * 4))
    return "\n".join(parts)
