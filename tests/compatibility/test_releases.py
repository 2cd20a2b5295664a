"""Programs and files of each release. ctest runs the C and C++ programs, and a snapshot holds all their hashes."""

import ast
import re
import runpy
import sys

import pytest
from api_headers import COMMENT, Declarations
from api_snapshots import HERE, headers, public_modules

RELEASES = HERE / "releases"
PYTHON_CLIENTS = sorted(RELEASES.glob("*/*.py"))
ADVICE = "add a client that uses them, as docs/compatibility.md says"


@pytest.mark.parametrize("client", PYTHON_CLIENTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_program_runs(client, monkeypatch):
    if "torch" in client.stem:
        pytest.importorskip("torch", reason="scripts/peers installs PyTorch").compiler.reset()
    monkeypatch.chdir(client.parent)
    monkeypatch.setattr(sys, "argv", [client.name])
    runpy.run_path(str(client), run_name="__main__")


def test_the_clients_use_every_header():
    """A client includes it, and mentions something that it declares, if it declares anything."""
    clients = [path.read_text(encoding="utf-8") for path in RELEASES.glob("*/*") if path.suffix in (".c", ".cpp")]
    words = [set(re.findall(r"\w+", COMMENT.sub("", client))) for client in clients]

    def is_used(header, source):
        names = Declarations(source).names
        return any(
            f"#include <{header}>" in text and (not names or names & own)
            for text, own in zip(clients, words, strict=True)
        )

    assert [header for header, source in headers("*.h*").items() if not is_used(header, source)] == [], ADVICE


def modules_used_by(source):
    """Those that it imports and then takes an attribute of."""
    nodes = list(ast.walk(ast.parse(source)))
    used = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (package + alias.name for alias in node.names if (alias.asname or alias.name) in used)


def test_the_clients_use_every_module():
    used = {name for client in PYTHON_CLIENTS for name in modules_used_by(client.read_text(encoding="utf-8"))}
    assert [name for name in public_modules() if name not in used] == [], ADVICE
