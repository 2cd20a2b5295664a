"""Reads shell samples, and checks that a command names only what the project has."""

import functools
import json
import os
import re
import shlex
import subprocess
from pathlib import Path

from pages import ROOT

from ranvier import _core

BUILD = Path(_core.__file__).parents[2]
FOLDERS = (".ci/", "benchmarks/", "docs/", "examples/", "include/", "python/", "scripts/", "src/", "tests/", "tools/")
# These hand their later arguments to another program.
LAUNCHERS = {"mpirun", "python", "python3", "scripts/mpirun-local", "scripts/python"}
OTHERS_PROGRAMS = {"c++", "cc", "cmake", "cpack", "ctest", "dot", "export", "git", "hf", "ninja", "pip", "pkg-config"}


def commands(code):
    """The words of each simple command, without redirections. What `$(...)` holds is a command of its own."""
    subprocess.run(["bash", "-n"], input=code, text=True, check=True)
    inner = r"\$\(([^()]*)\)"
    code = code.replace("\\\n", " ")
    for line in [*re.findall(inner, code), *re.sub(inner, "", code).splitlines()]:
        words = shlex.shlex(line + "\n;", posix=True, punctuation_chars=True)
        words.whitespace_split = True
        command = []
        for word in words:
            if word in ("<", ">", ">>", ">&"):
                next(words)
            elif word not in (";", "&&", "||", "|"):
                command.append(word)
            elif command:
                yield command
                command = []


def text_of(*patterns):
    files = [file for pattern in patterns for file in ROOT.glob(pattern) if file.is_file()]
    return "".join(file.read_text(encoding="utf-8", errors="replace") for file in files)


@functools.cache
def settings():
    code = text_of("CMakeLists.txt", "scripts/*", "src/**/*.c*", "tests/**/*.[ch]pp", "tests/**/*.txt", "tests/**/*.py")
    return set(re.findall(r"RANVIER_\w+", code))


def source_of(program):
    """All the text in which a program of ours may define its flags, or nothing for any other word."""
    if program.startswith("build/release/bin/"):
        name = Path(program).name
        tests = [f"tests/{name.removesuffix('_test')}/*.cpp"] if name.endswith("_test") else []
        source = text_of(f"examples/{name}.c*", f"examples/{name}/*", f"benchmarks/{name}.cpp", *tests)
        assert source, f"the build makes no {program}"
        return source
    if not program.startswith(FOLDERS):
        return ""
    assert program.endswith(".py") or os.access(ROOT / program, os.X_OK), f"{program} is not a program"
    source = text_of(program)
    return source + text_of("benchmarks/reporting.py") if "from reporting import" in source else source


def lists(command, pattern):
    return re.search(pattern, subprocess.check_output(command, cwd=BUILD, text=True), re.M)


def check_names(words):
    """Returns the command without the variables that it sets."""
    for word in words:
        if setting := re.match(r"(?:-D)?(RANVIER_\w+)=", word):
            assert setting[1] in settings(), f"nothing reads {setting[1]}"
        path = re.split("::|[*]", word.rpartition("=")[2])[0]
        assert not path.startswith(FOLDERS) or any(ROOT.glob(f"{path}*" if "*" in word else path)), (
            f"there is no {path}"
        )
    while words and re.match(r"\w+=", words[0]):
        words = words[1:]
    if not words or words[0] == "ranvier":
        return words

    program, *arguments = words
    source = source_of(program)
    assert source or program in LAUNCHERS | OTHERS_PROGRAMS, f"{program} is not ours, nor in OTHERS_PROGRAMS"
    for place, word in enumerate(arguments):
        before = words[place]
        if program in LAUNCHERS and word == "-m":
            break
        if program in LAUNCHERS and word.startswith((*FOLDERS, "build/")):
            check_names(arguments[place:])
            break
        if before in ("-R", "--tests-regex"):
            assert lists(["ctest", "-N", "-R", word], "Total Tests: [1-9]"), f"no test matches {word}"
        elif before == "--preset":
            presets = json.loads(text_of("CMakePresets.json"))["configurePresets"]
            assert word in [preset["name"] for preset in presets], f"there is no preset {word}"
        elif before == "--target" or (program == "ninja" and re.fullmatch(r"[a-z]\w+", word)):
            assert lists(["ninja", "-t", "targets", "all"], f"^{word}:"), f"there is no target {word}"
        elif program == "cpack" and before == "--config":
            assert (BUILD / word.removeprefix("build/release/")).is_file(), f"the build makes no {word}"
        elif program == "scripts/setup":
            assert re.search(rf"^{word} +\|", source, re.M), f"scripts/setup has no group {word}"
        elif source and word.startswith("--") and not word.startswith("--gtest_"):
            flag = word.partition("=")[0]
            assert re.search(rf"{flag}(?![\w-])", source), f"{program} has no {flag}"
    return words
