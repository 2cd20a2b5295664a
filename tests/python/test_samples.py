"""Every fenced block of README.md and docs/. Its language says how it is tested, and any other language fails.

cpp     Include it in tests/samples/samples.cpp, which supplies its free names and runs it; or as for c.
c       It is an excerpt of a program in examples/ or tests/ that the page links to.
python  A page's blocks run in order, in one namespace. SETTINGS gives them their free names and checks their results.
sh      Lines of `ranvier`, `cc` and `c++` run. Others must name files, flags, targets and variables that exist.
cmake   It is configured against the installed package, in a project that has the target `app`.
text    It is not code. Right after a python block, it is what that prints, apart from times and percentages.

Samples run in a folder with the files of sample_files.py.
"""

import contextlib
import functools
import io
import os
import re
import shlex
import subprocess

import numpy as np
import pytest
import sample_files
from pages import BLOCKS, ROOT, blocks
from sample_commands import BUILD, check_names, commands

import ranvier as rv

CACHE = dict(re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(encoding="utf-8"), re.M))
CPP_SAMPLES = ROOT / "tests/samples/samples.cpp"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    sample_files.write(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", prefix)
    return prefix


def run(*command, **environment):
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)
    assert result.returncode == 0, f"{shlex.join(map(str, command))}\n{result.stdout}{result.stderr}"


def squeezed(text):
    return " ".join(text.split())


def need_mpi():
    if not any(BUILD.glob("lib/libranvier_mpi.*")):
        pytest.skip("needs scripts/setup mpi")


def test_every_block_has_a_language_that_is_tested():
    languages = {"cpp", "c", "python", "sh", "cmake", "text"}
    assert [f"{block} is '{block.language}'" for block in BLOCKS if block.language not in languages] == []
    assert all(map(blocks, languages))


def include_name(block):
    return f"{block.page.stem}_{blocks('cpp', block.page.name).index(block) + 1}.inc"


def is_included(block):
    return f'\n#include "{include_name(block)}"' in CPP_SAMPLES.read_text(encoding="utf-8")


@pytest.mark.parametrize("block", blocks("c") + [block for block in blocks("cpp") if not is_included(block)], ids=str)
def test_an_excerpt_is_from_a_program_that_its_page_links_to(block):
    links = re.findall(
        r"\]\(((?:\.\./)?(?:examples|tests)/[^)]+\.[ch](?:pp)?)\)", block.page.read_text(encoding="utf-8")
    )
    programs = [squeezed((block.page.parent / link).read_text(encoding="utf-8")) for link in links]
    advice = f'; to compile it, #include "{include_name(block)}" in {CPP_SAMPLES}' if block.language == "cpp" else ""
    assert any(squeezed(block.code) in program for program in programs), f"{block} is in none of {links}{advice}"


def test_the_cpp_samples_compile_and_run(folder):
    for block in blocks("cpp"):
        (folder / include_name(block)).write_text(f'#line {block.line + 1} "{block.page}"\n{block.code}', "utf-8")
    compiler = [CACHE["CMAKE_CXX_COMPILER"], *shlex.split(CACHE["CMAKE_CXX_FLAGS"]), "-std=c++20"]
    warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
    library = [f"-I{ROOT}/include", f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lranvier"]
    run(*compiler, *warnings, "-I.", CPP_SAMPLES, *library, "-o", "samples")
    run("./samples", RANVIER_STRICT="1")


def pytorch(monkeypatch):
    """The backend keeps its engines, and other tests count on making theirs strict. So a page gets its own."""
    torch = pytest.importorskip("torch", reason="scripts/peers installs PyTorch")
    from ranvier.torch import _threads

    monkeypatch.setattr(_threads, "_engine", functools.cache(_threads._engine.__wrapped__))
    return torch


# Each of these yields the free names of a page's Python, and is then sent all that the page has defined.


def readme(monkeypatch):
    torch = pytorch(monkeypatch)
    model, x = torch.nn.Linear(3, 2), torch.ones(1, 3)
    names = yield {"torch": torch, "model": model}
    torch.testing.assert_close(names["model"](x), model(x))


def autograd(monkeypatch):
    names = yield {}
    np.testing.assert_allclose(names["weight"].numpy(), [[2, -3]], atol=1e-3)


def distributed(monkeypatch):
    """As one rank. test_distributed.py starts two."""
    need_mpi()
    names = yield {}
    np.testing.assert_allclose(names["net"].weight.numpy(), [[2, -3]], atol=0.05)


def onnx(monkeypatch):
    names = yield {"image": np.full((1, 3, 4, 4), 2, np.float32)}
    assert names["logits"].ravel().tolist() == [2, 2, 2]


def python(monkeypatch):
    def cuda_or_a_stand_in(*arguments, cuda=rv.Engine.cuda, **options):
        with contextlib.suppress(rv.UnsupportedError):
            return cuda(*arguments, **options)
        with contextlib.suppress(rv.UnsupportedError):
            return rv.Engine.opencl(*arguments, **options)
        return rv.Engine()

    monkeypatch.setattr(rv.Engine, "cuda", cuda_or_a_stand_in)
    names = yield {}
    assert names["y"].engine == names["gpu"]


def torch_compile(monkeypatch):
    pytorch(monkeypatch)
    monkeypatch.delenv("RANVIER_STRICT", raising=False)
    names = yield {}
    assert all(parameter.grad is not None for parameter in names["model"].parameters())


def torch_ops(monkeypatch):
    torch = pytorch(monkeypatch)
    from ranvier.torch._rules.rule import RULES, Call, aten, require, rule

    monkeypatch.delitem(RULES, aten.hardtanh.default)
    monkeypatch.setenv("RANVIER_STRICT", "1")
    yield {"rv": rv, "Tensor": rv.Tensor, "Call": Call, "aten": aten, "require": require, "rule": rule}
    compiled = torch.compile(lambda x: torch.nn.functional.hardtanh(x), backend="ranvier")
    assert compiled(torch.tensor([-2, 0.5, 2])).tolist() == [-1, 0.5, 1]


def self_contained(monkeypatch):
    yield {}


SETTINGS = {
    "README.md": readme,
    "autograd.md": autograd,
    "distributed.md": distributed,
    "onnx.md": onnx,
    "python.md": python,
    "torch.md": torch_compile,
    "torch-ops.md": torch_ops,
}


def without_times(text):
    return squeezed(re.sub(r"[\d.]+( ms|%)", r"\1", text))


@pytest.mark.parametrize("page", sorted({block.page.name for block in blocks("python")}))
def test_the_python_of_a_page_runs(page, folder, monkeypatch):
    setting = SETTINGS.get(page, self_contained)(monkeypatch)
    names = {"__name__": "__main__", **next(setting)}
    with np.printoptions():  # A page may change them.
        for block in blocks("python", page):
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile("\n" * block.line + block.code, block.page, "exec"), names)
            if block.output is not None:
                assert without_times(printed.getvalue()) == without_times(block.output), block
    with contextlib.suppress(StopIteration):
        setting.send(names)


def quickly(command, *arguments):
    """The same arguments of `ranvier`, with little timing. A batch is read, but not run."""
    if command == "run":
        return [command, *arguments, "--runs=1"]
    if command == "bench" and any(word.startswith("--batch") for word in arguments):
        return [command, *arguments, "--mode=L"]
    return [command, "--max-ms-per-prb=1", *arguments] if command in ("bench", "replay") else [command, *arguments]


@pytest.mark.parametrize("block", blocks("sh"), ids=str)
def test_a_shell_sample_runs_or_names_what_exists(block, folder, request):
    for words in map(check_names, commands(block.code)):
        if words[:1] == ["ranvier"]:
            run(BUILD / "bin/ranvier", *quickly(*words[1:]))
    for line in re.findall(r"^(?:cc|c\+\+) .*", block.code.replace("\\\n", " "), re.M):
        libraries = request.getfixturevalue("prefix") / CACHE["CMAKE_INSTALL_LIBDIR"]
        run("bash", "-ec", line, PKG_CONFIG_PATH=str(libraries / "pkgconfig"))
        run("./a.out", LD_LIBRARY_PATH=str(libraries))


@pytest.mark.parametrize("block", blocks("cmake"), ids=str)
def test_a_cmake_sample_is_configured(block, folder, prefix):
    if "ranvier::mpi" in block.code:
        need_mpi()
    start = "cmake_minimum_required(VERSION 3.21)\nproject(app CXX)\nadd_executable(app app.cpp)\n"
    (folder / "CMakeLists.txt").write_text(start + block.code, "utf-8")
    run("cmake", "-Werror=dev", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}", CXX=CACHE["CMAKE_CXX_COMPILER"])
