"""What a Python module offers, as a snapshot's entries. Annotations are left out, since no call depends on them."""

import inspect
import re
import types

# Of the special methods, these are called with arguments of the caller's choice.
WITH_PARAMETERS = {"__init__", "__call__", "__array__", "__dlpack__"}
# What Python and its decorators add, which differs between its versions.
IMPLICIT = {"__annotate_func__", "__getnewargs__", "__replace__", "__repr__", "__setattr__", "__delattr__"}


def is_public(name):
    return not name.startswith("_")


def parameters_of(function):
    signature = inspect.signature(function)
    plain = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    parameters = []
    for parameter in plain:
        if parameter.kind is parameter.KEYWORD_ONLY and not any(name.startswith("*") for name in parameters):
            parameters.append("*")
        parameters.append("_" if parameter.kind is parameter.POSITIONAL_ONLY else str(parameter))
    return parameters


def extension_parameters(signature, _doc, defaults):
    """From an entry of nanobind's `__nb_signature__`, in which a default is a backslash and its number."""
    text = signature[signature.index("(") + 1 : signature.rindex(") ->")]
    while "[" in text:
        text = re.sub(r"\[[^][]*\]", "", text)
    parameters = []
    for part in filter(None, text.split(", ")):
        default = re.search(r"= \\=?(\d+)$", part)
        if part == "/":
            parameters = ["_"] * len(parameters)
        else:
            parameters.append(part.partition(":")[0] + (f"={defaults[int(default[1])]!r}" if default else ""))
    return parameters


def function_entries(name, function, is_method=False):
    if hasattr(function, "__nb_signature__"):
        overloads = [extension_parameters(*entry)[is_method:] for entry in function.__nb_signature__]
    else:
        overloads = [parameters_of(function)[is_method:]]
    return {f"def {name}{f'#{i + 1}' if i else ''}": parameters for i, parameters in enumerate(overloads)}


def is_function(value):
    return isinstance(value, types.FunctionType) or hasattr(value, "__nb_signature__")


def member_entries(path, name, value):
    if isinstance(value, property):
        return {f"attribute {path}": []} | ({f"setter {path}": []} if value.fset else {})
    if isinstance(value, staticmethod | classmethod) and is_public(name):
        return function_entries(path, value.__func__, isinstance(value, classmethod))
    if not is_function(value):
        return {f"attribute {path}": []} if is_public(name) else {}
    if is_public(name) or name in WITH_PARAMETERS:
        return function_entries(path, value, is_method=type(value).__name__ != "nb_func")
    return {f"special {path}": []} if name.endswith("__") and name not in IMPLICIT else {}


def class_entries(name, kind, public_classes):
    """With what it inherits from private classes. What it inherits from public ones is recorded with those."""
    entries = {f"class {name}": list(getattr(kind, "_fields", ()))}
    ancestors = [base for base in kind.__mro__[1:-1] if base in public_classes or base.__module__ == "builtins"]
    entries |= {f"subclass {name} of {base.__name__}": [] for base in ancestors}
    members = {}
    for base in reversed([base for base in kind.__mro__[:-1] if base not in ancestors]):
        members |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
    for member, value in members.items():
        entries |= member_entries(f"{name}.{member}", member, value)
    return entries


def public_values(module):
    names = getattr(module, "__all__", None) or filter(is_public, vars(module))
    return {name: value for name in names if not isinstance(value := getattr(module, name), types.ModuleType)}


def module_entries(modules):
    values = {f"{module.__name__}.{name}": value for module in modules for name, value in public_values(module).items()}
    classes = [value for value in values.values() if isinstance(value, type) and not getattr(value, "_is_protocol", 0)]
    entries = {f"module {module.__name__}": [] for module in modules}
    for name, value in values.items():
        if value in classes:
            entries |= class_entries(name, value, classes)
        else:
            entries |= function_entries(name, value) if is_function(value) else {f"attribute {name}": []}
    return entries
