"""Says when PyTorch was not there to judge. With RANVIER_REQUIRE_ORACLE=1, as in CI, that is a failure."""

import os

import pytest

oracle_outcomes = set()


@pytest.fixture(scope="module")
def pytorch_on_one_thread():
    """On problems this small, its spinning workers only take the cores from ours."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def note(report):
    # An expected failure is reported as skipped, though it ran.
    if "test_oracle" in report.nodeid and not hasattr(report, "wasxfail"):
        oracle_outcomes.add(report.outcome)


def pytest_collectreport(report):
    if report.skipped:
        note(report)


def pytest_runtest_logreport(report):
    if report.skipped or report.when == "call":
        note(report)


def oracle_is_missed():
    required = os.environ.get("RANVIER_REQUIRE_ORACLE") == "1"
    return required and (not oracle_outcomes or "skipped" in oracle_outcomes)


def pytest_sessionfinish(session):
    if oracle_is_missed() and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    if oracle_is_missed():
        terminalreporter.write_line("The PyTorch oracle is required, but did not run in full.", red=True)
    elif "skipped" in oracle_outcomes:
        terminalreporter.write_line("The PyTorch oracle was skipped: scripts/peers installs PyTorch.", yellow=True)


@pytest.fixture
def strict_compiler(monkeypatch):
    """torch.compile starts afresh, seeded, and may leave nothing to PyTorch."""
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("RANVIER_STRICT", "1")
    torch.compiler.reset()
    torch.manual_seed(0)
