"""The parts of the interface as they are now. As a program, it records their additions and refuses other changes."""

import hashlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

from api_headers import Declarations
from api_python import is_public, module_entries
from api_rules import ROOT, breaks, from_text, to_text

import ranvier
from ranvier import _core

HERE = Path(__file__).resolve().parent
LIBRARY = Path(_core.__file__).parents[2] / "lib/libranvier.so"


class MissingError(Exception):
    """What a part is read from is not on this machine."""


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout


def headers(pattern):
    """Their text, by the names with which they are included."""
    paths = sorted((ROOT / "include").rglob(pattern))
    return {path.relative_to(ROOT / "include").as_posix(): path.read_text(encoding="utf-8") for path in paths}


def header_entries(pattern):
    entries = {}
    for name, source in headers(pattern).items():
        entries |= {f"header {name}": []} | Declarations(source).entries
        entries |= {f"macro {macro}": [] for macro in re.findall(r"#define (RANVIER_VERSION\w+)", source)}
    return entries


def public_modules():
    package = ROOT / "python"
    paths = (path.relative_to(package).with_suffix("").parts for path in (package / "ranvier").rglob("*.py"))
    names = (parts[:-1] if parts[-1] == "__init__" else parts for parts in paths)
    return sorted(".".join(parts) for parts in names if all(map(is_public, parts)))


def ops():
    def operand(item):
        flags = {
            "optional": item.optional,
            "list": item.is_list,
            "mutated": item.mutated,
            "shape_only": item.shape_only,
        }
        return " ".join([item.name, *(flag for flag, is_set in flags.items() if is_set)])

    entries = {f"onnx {name}": [] for name in ranvier.onnx.supported_ops()}
    for op in map(_core.schema, ranvier.op_names()):
        entries[f"inputs {op.name}"] = list(map(operand, op.inputs))
        entries[f"outputs {op.name}"] = list(map(operand, op.outputs))
        entries[f"options {op.name}"] = [
            f"{option.name} {'optional ' * option.optional}{option.type} = {option.default!r}" for option in op.options
        ]
        entries |= {f"choices {op.name}.{option.name}": list(option.choices) for option in op.options if option.choices}
    return entries


def c():
    return header_entries("*.h")


def c_symbols():
    if sys.platform != "linux" or not LIBRARY.exists():
        raise MissingError(f"there is no {LIBRARY}")
    symbols = re.findall(r"\b(rv_\w+)@*(\S*)", output_of("nm", "--dynamic", "--defined-only", LIBRARY))
    soname = re.search(r"SONAME\s+(\S+)", output_of("objdump", "-p", LIBRARY))[1]
    return {"library soname": [soname]} | {f"symbol {name}": [version] for name, version in symbols}


def cpp():
    return header_entries("*.hpp")


def python():
    names = [name for name in public_modules() if not name.startswith("ranvier.torch")]
    return module_entries(list(map(importlib.import_module, names)))


def python_torch():
    if not importlib.util.find_spec("torch"):
        raise MissingError("it needs PyTorch, which scripts/peers installs")
    names = [name for name in public_modules() if name.startswith("ranvier.torch")]
    return module_entries(list(map(importlib.import_module, names)))


def command():
    entries = {}
    for name in re.findall(r"^  (\w+)  ", output_of(sys.executable, "-m", "ranvier", "--help"), re.MULTILINE):
        flags = re.findall(r"--[a-z][\w-]*", output_of(sys.executable, "-m", "ranvier", name, "--help"))
        entries |= {f"flag {name} {flag}": [] for flag in flags}
    for path in (ROOT / "src").rglob("*.cpp"):
        entries |= {f"variable {name}": [] for name in re.findall(r'"(RANVIER_\w+)"', path.read_text(encoding="utf-8"))}
    return entries


def released_files():
    paths = (path for path in (HERE / "releases").glob("*/**/*") if path.is_file() and path.suffix != ".pyc")
    return {
        f"file {path.relative_to(HERE).as_posix()}": [hashlib.sha256(path.read_bytes()).hexdigest()] for path in paths
    }


PARTS = [ops, c, c_symbols, cpp, python, python_torch, command, released_files]


def file_of(part):
    return HERE / f"snapshots/{part.__name__}.txt"


def compare(file, current):
    """What would break a caller, as a message or as nothing, and the entries that are not recorded yet."""
    assert from_text(to_text(current)) == current, "an entry does not fit the snapshot's form"
    recorded = from_text(file.read_text(encoding="utf-8"))
    added = [key for key, items in current.items() if recorded.get(key) != items]
    faults = breaks(recorded, current)
    heading = f"These differences from {file.name} would break users; docs/compatibility.md says what may change."
    return "\n  ".join([heading, *faults]) if faults else "", added


def record(file, current):
    """Returns why it did not, if so."""
    faults, _ = compare(file, current)
    if not faults:
        file.write_text(to_text(current), encoding="utf-8")
    return faults


def main():
    faults = []
    for part in PARTS:
        try:
            faults.append(record(file_of(part), part()))
        except MissingError as reason:
            print(f"{file_of(part).name} is left as it is: {reason}", file=sys.stderr)
    return "\n".join(filter(None, faults)) or 0


if __name__ == "__main__":
    sys.exit(main())
