"""Real programs under the preload library, on what `make test-preload` builds and installs."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import pytest

from memlane._local import Node
from memlane_bench.bulk import preload as benchmark

ROOT = Path(__file__).parents[3]
LIBRARY = benchmark.LIBRARY
MUSL = next((ROOT / ".tools/musl/lib").glob("*-linux-musl/libc.so"), "no musl in .tools")
OLD_GLIBC = next((ROOT / ".tools/glibc-2.17").glob("*/sysroot"), Path("no glibc in .tools"))
PATIENCE = 120
IDLE = "memlane: the preload library offloads nothing in this process: "


def environment(**variables):
    return {**os.environ, "LD_PRELOAD": str(LIBRARY), "MEMLANE_SOCKET": "/no/sidecar", **variables}


def run(*command, **variables):
    env = environment(**variables)
    return subprocess.run(command, env=env, capture_output=True, timeout=PATIENCE, check=False)


def passes(*command, **variables):
    """Runs a case, and returns its standard error."""
    done = run(*command, **variables)
    assert (done.returncode, done.stdout) == (0, b"passed\n"), done.stderr
    return done.stderr.decode()


def build(directory, *flags):
    source, program = Path(__file__).with_name("cases.c"), directory / "cases"
    usual = ["-O3", "-Wall", "-Wextra", "-Werror", "-fno-builtin", "-U_FORTIFY_SOURCE", "-pthread"]
    subprocess.run(["cc", *usual, source, "-o", program, *flags], check=True)
    return program


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return build(tmp_path_factory.mktemp("preload"))


@pytest.fixture
def node():
    flags = ["--calibration=off", "--prometheus=127.0.0.1:0"]
    with Node(tempfile.mkdtemp(dir="/tmp"), None, flags, {}) as node:
        yield node


def counted(node, **labels):
    """The preloaded calls that the sidecar's metrics have under these labels."""
    address = node.status()["telemetry"]["prometheus"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics") as response:
        series = re.findall(r"^memlane_work_total\{(.*)\} (\d+)", response.read().decode(), re.M)
    wanted = [
        f'memlane_{key}="{value}"' for key, value in {"work_kind": "preload", **labels}.items()
    ]
    return sum(int(count) for found, count in series if all(label in found for label in wanted))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("mode", ["policy", "static", "off"])
def test_results_are_the_c_librarys_without_a_sidecar(cases, mode):
    assert passes(cases, "results", MEMLANE_PRELOAD=mode) == ""


def test_all_four_functions_reach_dsa_and_are_counted(cases, node):
    node.set_policy({"offloadThreshold": "64Ki"})
    variables = {"MEMLANE_SOCKET": node.socket, "MEMLANE_DSA_MODEL": "page-faults=0.02"}
    assert passes(cases, "results", MEMLANE_PRELOAD="static", **variables) == ""
    for operation in ["memcpy", "memmove", "memset", "memcmp"]:
        eventually(lambda name=operation: counted(node, operation=name, engine="dsa-model"))


@pytest.mark.parametrize("case", ["jump_out_of_copies", "wait_for_a_signal"])
def test_signals_stay_with_the_programs_own_threads(cases, case):
    assert passes(cases, case, MEMLANE_PRELOAD="static") == ""


@pytest.mark.parametrize(
    "case", ["copy_in_handlers", "recover_from_faults", "copy_in_the_allocator"]
)
def test_where_the_engines_threads_are_unsafe_the_caller_copies_alone(cases, node, tmp_path, case):
    program = build(tmp_path, "-DOWN_ALLOCATOR") if "allocator" in case else cases
    assert passes(program, case, MEMLANE_PRELOAD="static", MEMLANE_SOCKET=node.socket) == ""
    eventually(lambda: counted(node, operation="memcpy", outcome="restrained"))


def test_a_fork_is_safe_at_any_moment(cases, node):
    assert passes(cases, "fork_while_copying", MEMLANE_SOCKET=node.socket) == ""


def test_a_program_that_copies_little_gets_no_thread(cases):
    assert passes(cases, "light_use") == ""


def test_fortify_still_catches_an_overflow(cases):
    done = run(cases, "overflow")
    assert (done.returncode, b"buffer overflow detected" in done.stderr) == (-signal.SIGABRT, True)


@contextlib.contextmanager
def copying(node):
    """An interpreter that copies 1 MiB and 32 MiB over and over."""
    code = (
        "import time\nlarge = memoryview(bytearray(32 << 20)); to = memoryview(bytearray(large))\n"
        "while True: to[:] = large; to[: 1 << 20] = large[: 1 << 20]; time.sleep(0.02)"
    )
    env = environment(MEMLANE_SOCKET=node.socket, MEMLANE_WORKLOAD="copier")
    with subprocess.Popen([sys.executable, "-c", code], env=env) as process:
        try:
            yield
        finally:
            process.kill()


def test_a_running_program_follows_its_workloads_policy(node):
    with copying(node):
        eventually(lambda: counted(node, workload="copier", size_class="64Mi", engine="cpu"))
        assert counted(node, size_class="1Mi") == 0
        node.set_policy({"offloadThreshold": "1Mi", "engine": "dsa"})
        eventually(lambda: counted(node, size_class="1Mi", outcome="no-dsa"))


@pytest.mark.parametrize("name", ["gzip", "sort", "NumPy script"])
def test_real_programs_give_identical_output(tmp_path, node, name):
    command = benchmark.programs(tmp_path, scale=0.25)[name]
    expected = run(*command, LD_PRELOAD="")
    assert (expected.returncode, len(expected.stdout) > 64) == (0, True)
    # Low enough to offload these programs' own copies, and high enough to keep the test short.
    node.set_policy({"offloadThreshold": "4Ki"})
    for mode in ["policy", "static"]:
        done = run(*command, MEMLANE_PRELOAD=mode, MEMLANE_SOCKET=node.socket)
        assert (done.returncode, done.stderr, done.stdout == expected.stdout) == (0, b"", True)
    eventually(lambda: counted(node))


def test_on_musl_programs_run_and_the_library_says_that_it_is_idle(cases):
    assert passes(MUSL, cases, "results") == IDLE + "the engine needs glibc 2.34 or later\n"


def test_on_glibc_of_2012_too(tmp_path):
    (loader,) = (OLD_GLIBC / "lib64").glob("ld-linux*")
    flags = [f"--sysroot={OLD_GLIBC}", f"-B{OLD_GLIBC}/usr/lib64", f"-L{OLD_GLIBC}/usr/lib64"]
    program = build(tmp_path, *flags, f"-Wl,--dynamic-linker={loader},-rpath,{loader.parent}")
    assert passes(program, "results") == IDLE + "the engine needs glibc 2.34 or later\n"


def test_a_missing_engine_or_a_mistyped_setting_is_said_once(cases, tmp_path):
    (line,) = passes(cases, "results", LD_PRELOAD=shutil.copy(LIBRARY, tmp_path)).splitlines()
    assert line.startswith(IDLE)
    assert "libmemlane_offload.so" in line
    message = passes(cases, "light_use", MEMLANE_PRELOAD="yes")
    assert message == IDLE + "set MEMLANE_PRELOAD to policy, static or off\n"


def test_the_libraries_need_nothing_that_an_image_may_lack():
    def needs(name):
        headers = run("objdump", "--private-headers", LIBRARY.with_name(name)).stdout.decode()
        return {
            found for found in re.findall(r"NEEDED\s+(\S+)", headers) if "ld-linux" not in found
        }

    assert (needs("libmemlane_preload.so"), needs("libmemlane_offload.so")) == (
        set(),
        {"libc.so.6"},
    )


def test_the_benchmark_runs_at_a_tiny_scale():
    rows = benchmark.measure(0.02)
    assert [row.target.bound for row in rows if row.target] == [2, 2, 2, 1.3]
    assert all(row.figure > 0 for row in rows if row.unit == "x")
