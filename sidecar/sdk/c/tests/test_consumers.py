"""The manual's programs, built in each way that it gives, and the promises of the ABI."""

import re
import signal
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
MANUAL = (HERE.parents[3] / "docs/c.md").read_text()
# Each listing starts with a comment that names its file.
LISTINGS = re.findall(r"```\w+\n((?://|/\*|#) (\S+\.(?:c|cpp|txt))\b.*?)```", MANUAL, re.DOTALL)


@pytest.fixture(scope="module")
def project(sdk):
    directory = sdk.directory / "project"
    directory.mkdir()
    for text, name in LISTINGS:
        (directory / name).write_text(text)
    return directory


@pytest.fixture(scope="module")
def server(sdk, project):
    return sdk.compile(project / "server.c")


def libraries(sdk, program):
    return re.findall(r"NEEDED\s+(\S+)", sdk.run("objdump", "--private-headers", program))


def test_programs_built_with_pkg_config_talk_and_the_server_drains(sdk, node, project, server):
    replica = node.start(server)
    assert node.run(sdk.compile(project / "client.c")) == "mean 1.5, by shared delivery\n"
    with node.connect("statistics") as client:
        assert client.call("mean", np.arange(5, dtype="float32")).value == 2
    replica.send_signal(signal.SIGTERM)
    assert replica.wait() == 0
    assert "libmemlane.so.1" in libraries(sdk, server)


def test_cmake_builds_against_the_shared_and_the_static_library(sdk, node, project):
    cmake, build = sdk.tools / "bin/cmake", project / "build"
    sdk.run(cmake, "-S", project, "-B", build, f"-DCMAKE_PREFIX_PATH={sdk.prefix}")
    sdk.run(cmake, "--build", build)
    assert "libmemlane.so.1" not in libraries(sdk, build / "server")
    node.start(build / "server")
    assert node.run(build / "modes") == "1\n2\n3\n4\n5\n"


def test_pkg_config_knows_the_librarys_version_and_what_a_static_link_needs(sdk):
    source = sdk.directory / "version.c"
    source.write_text(
        "#include <memlane.h>\n#include <stdio.h>\nint main(void) { puts(memlane_version()); }"
    )
    flags = sdk.pkg_config("--cflags", "--libs", "--static")
    flags[flags.index("-lmemlane")] = "-l:libmemlane.a"
    sdk.run("cc", source, "-o", source.with_suffix(""), *flags)
    assert sdk.run(source.with_suffix("")).split() == sdk.pkg_config("--modversion")


def test_the_library_exports_exactly_what_the_header_declares(sdk):
    symbols = sdk.run("nm", "--dynamic", "--defined-only", sdk.prefix / "lib/libmemlane.so")
    code = sdk.run("cc", "-E", "-P", sdk.prefix / "include/memlane.h")
    assert set(symbols.split()[2::3]) == set(re.findall(r"\b(memlane_\w+)\(", code))
