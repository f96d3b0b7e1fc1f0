"""An installed C SDK, and programs built against it as a user would build them."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import memlane

HERE = Path(__file__).parent
ROOT = HERE.parents[3]
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
PATIENCE = 120


class Sdk:
    """`make test-c` makes the build, and the prefix with CMake, pkgconf and DLPack's header."""

    def __init__(self, directory):
        self.built = ROOT / os.environ.get("MEMLANE_C_BUILD", "target/debug")
        self.tools = ROOT / ".tools/c"
        self.directory = directory
        # A tree that has been moved must still work.
        self.run(HERE.parent / "install", self.built, directory / "staged")
        self.prefix = (directory / "staged").rename(directory / "prefix")

    def run(self, *command, **options):
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=PATIENCE, check=False, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def pkg_config(self, *flags):
        env = {"PKG_CONFIG_PATH": str(self.prefix / "lib/pkgconfig")}
        return shlex.split(self.run(self.tools / "bin/pkgconf", *flags, "memlane", env=env))

    def compile(self, source, *flags):
        program = self.directory / source.stem
        compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++17"]
        flags = [*flags, "-idirafter", self.tools / "include", f"-Wl,-rpath,{self.prefix}/lib"]
        found = self.pkg_config("--cflags", "--libs")
        self.run(*compiler, *WARNINGS, source, "-o", program, *found, *flags)
        return program


class Node:
    """A sidecar, and the programs that use it."""

    def __init__(self, sdk, sidecar):
        self.sdk, self.socket = sdk, sidecar.socket
        self.env = {**os.environ, "MEMLANE_SOCKET": sidecar.socket}
        self.servers = []

    def start(self, *command):
        self.servers.append(subprocess.Popen(command, env=self.env))
        return self.servers[-1]

    def run(self, *command):
        return self.sdk.run(*command, env=self.env)

    def connect(self, service):
        return memlane.connect(service, socket=self.socket, timeout=PATIENCE)


@pytest.fixture(scope="session")
def sdk(tmp_path_factory):
    return Sdk(tmp_path_factory.mktemp("c"))


@pytest.fixture(scope="session")
def peers(sdk):
    """The command of each language's corner of test_languages.py."""
    return {
        "c++": [sdk.compile(HERE / "peer.cpp")],
        "rust": [sdk.built / "examples/tensor-peer"],
        "python": [sys.executable, HERE / "peer.py"],
    }


@pytest.fixture(scope="module")
def node(sdk):
    # Not pytest's directory, whose path can be too long for a socket.
    with (
        tempfile.TemporaryDirectory() as path,
        memlane.local(socket=f"{path}/memlane.sock", calibrate=False, memory="1Gi") as sidecar,
    ):
        node = Node(sdk, sidecar)
        yield node
        for server in node.servers:
            server.kill()
            server.wait()
