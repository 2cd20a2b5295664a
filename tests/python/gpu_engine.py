"""The GPU engine that tests run on. The settings are those of tests/gpu.

PoCL takes a second or two to compile each kernel, so tests that need many of them run only with RANVIER_TEST_SCALE=1.
"""

import functools
import os

import pytest

import ranvier as rv

KIND = os.environ.get("RANVIER_TEST_ENGINE", "opencl")
# PoCL would compile each kernel a second time, for the size of its grid.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")

dear = pytest.mark.skipif(float(os.environ.get("RANVIER_TEST_SCALE", "0")) < 1, reason="RANVIER_TEST_SCALE=1 runs it")


@functools.cache
def shared_engine():
    try:
        return rv.Engine.of_kind(KIND)
    except rv.UnsupportedError as error:
        if os.environ.get("RANVIER_REQUIRE_GPU") == "1":
            raise
        pytest.skip(str(error))


def fetch(tensor):
    assert tensor.engine.kind == KIND
    return tensor.to("cpu").numpy()
