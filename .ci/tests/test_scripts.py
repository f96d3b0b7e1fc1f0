"""The scripts that CI's verdict and the machine's hugepage pool depend on."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

CI = Path(__file__).resolve().parents[1]


def run(*command, cwd=None, **environment):
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, check=False
    )


@pytest.fixture
def pool(tmp_path, monkeypatch):
    """The size file of a stand-in for the kernel's pool: ten pages, three of them available."""
    for name, pages in {"nr": 10, "free": 4, "resv": 1, "surplus": 0}.items():
        (tmp_path / f"{name}_hugepages").write_text(f"{pages}\n")
    monkeypatch.setenv("HUGEPAGE_POOL", str(tmp_path))
    return tmp_path / "nr_hugepages"


@pytest.mark.parametrize(("wanted", "during"), [("3", "10\n"), ("8", "15\n")])
def test_pool_grows_by_what_is_missing_and_shrinks_after_a_failure(pool, wanted, during):
    result = run(CI / "with-hugepages", wanted, "sh", "-c", 'cat "$0"; exit 7', pool)
    assert (result.stdout, result.returncode) == (during, 7)
    assert pool.read_text() == "10\n"


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command_and_restores_the_pool(pool, number):
    with subprocess.Popen(
        [CI / "with-hugepages", "8", "sh", "-c", "echo started; exec sleep 600"],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # noqa: PLW1509
    ) as script:
        script.stdout.readline()
        script.send_signal(number)
        assert script.wait(60) != 0
    assert pool.read_text() == "10\n"


@pytest.mark.parametrize(
    ("ci", "reason", "passes"),
    [("", "needs a tool", True), ("true", "needs a tool", False), ("true", "needs hardware", True)],
)
def test_only_missing_hardware_excuses_in_ci(tmp_path, ci, reason, passes):
    suite = run(CI / "cannot-run", "test-x", reason, CI=ci, CANNOT_RUN_FILE="")
    assert (suite.returncode == 0) == passes
    assert f"test-x cannot run: {reason}" in suite.stderr

    (tmp_path / "test_passing.py").write_text("def test_passing(): pass")
    skip = f"pytest.skip({reason!r}, allow_module_level=True)"
    for body in (skip, f"def test_skipping(): {skip}"):
        (tmp_path / "test_skipping.py").write_text(f"import pytest\n{body}")
        command = (sys.executable, "-B", "-m", "pytest", "-p", "strict_skips")
        assert (run(*command, cwd=tmp_path, CI=ci, PYTHONPATH=str(CI)).returncode == 0) == passes


def test_a_failing_target_fails_the_run_and_the_rest_are_still_made(tmp_path):
    (tmp_path / "Makefile").write_text(
        f"bad:\n\tfalse\ngood:\n\ttrue\nabsent:\n\t'{CI}/cannot-run' absent 'needs hardware'\n"
    )
    result = run(CI / "each", "bad", "good", "absent", cwd=tmp_path)
    outcomes = [line.split(" s  ")[1].strip() for line in result.stdout.splitlines()[-3:]]
    assert outcomes == ["FAILED", "ok", "not run (needs hardware)"]
    assert result.returncode == 1
