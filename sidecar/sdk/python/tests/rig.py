"""Real sidecars, servers and clients for the tests, each in a process of its own."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import numpy as np

import memlane

SERVICE = "replica"
MIB = 1 << 20
# For what should happen at once. Only a hang comes near it.
PATIENCE = 30


def eventually(condition, what="the condition"):
    """Waits until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return outcome


def eventually_raises(kind, words, act, *arguments, **options):
    """For a short timeout, which on a busy machine can pass before its cause is known."""

    def names_the_cause():
        try:
            act(*arguments, **options)
        except kind as error:
            return re.search(words, str(error))
        raise AssertionError(f"it did not raise {kind}")

    eventually(names_the_cause, f"an error with {words!r}")


def noise(size, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(size), np.uint8).copy()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Gate:
    """Holds a handler until the test lets it go. Send `gate.name` as the payload of "wait"."""

    def __init__(self, directory):
        self.name = str(directory)
        self._directory = Path(directory)

    def mark(self, event):
        with (self._directory / event).open("a") as file:
            print(os.getpid(), file=file, flush=True)

    def marks(self, event):
        """The process of each handler that marked `event`."""
        path = self._directory / event
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []

    def reached(self, count=1):
        eventually(lambda: len(self.marks("entered")) >= count, "handlers to reach the gate")
        return self.marks("entered")

    def open(self):
        self.mark("open")

    @property
    def is_open(self):
        return bool(self.marks("open"))


class Rig:
    """Starts processes around one socket, and ends them all. `env` reaches each of them."""

    def __init__(self, directory, delivery):
        self.delivery = delivery
        self.socket = os.path.join(directory, "memlane.sock")
        self.env = {}
        self.node = None
        self._directory = Path(directory)
        self._cleanups = []

    def start_sidecar(self, policy=None, **options):
        policy = {"delivery": self.delivery, **(policy or {})}
        options = {"calibrate": False, "memory": "1Gi", **options}
        self.node = memlane.local(socket=self.socket, policy=policy, env=self.env, **options)
        self._cleanups.append(self.node.close)
        return self.node

    def kill_sidecar(self):
        os.kill(self.node.pid, signal.SIGKILL)
        self.node.close()

    def start_replica(self, threads=1, wait=True):
        """A process that runs replica.py's handlers."""
        replica = self.start(f"import replica; replica.build({threads}).serve()")
        if wait:
            eventually(lambda: replica.pid in self.replicas(), "the replica to register")
        return replica

    def connect(self, **options):
        client = memlane.connect(SERVICE, socket=self.socket, **{"timeout": PATIENCE, **options})
        self._cleanups.append(client.close)
        return client

    def start_all(self, policy=None, threads=1, **options):
        """A sidecar, one replica, and the client that this returns."""
        self.start_sidecar(policy, **options)
        self.start_replica(threads)
        return self.connect()

    def start(self, code, **options):
        """Runs `code`, which finds `memlane` imported, in a new interpreter."""
        path = [os.path.dirname(__file__), os.path.dirname(os.path.dirname(memlane.__file__))]
        process = subprocess.Popen(
            [
                sys.executable,
                "-X",
                "faulthandler",
                "-uc",
                f"import memlane\n{textwrap.dedent(code)}",
            ],
            env={
                **os.environ,
                **self.env,
                "MEMLANE_SOCKET": self.socket,
                "PYTHONPATH": os.pathsep.join(path),
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            **options,
        )
        self._cleanups.append(lambda: _end(process))
        return process

    def run(self, code):
        """Runs `code` to a clean end, with nothing on standard error, and returns its output."""
        process = self.start(code, stderr=subprocess.PIPE)
        output, errors = process.communicate(timeout=2 * PATIENCE)
        assert (process.returncode, errors) == (0, ""), errors
        return output.strip()

    def gate(self):
        return Gate(tempfile.mkdtemp(dir=self._directory))

    def replicas(self):
        services = self.node.status()["services"]
        return [replica["pid"] for service in services for replica in service["replicas"]]

    def pool(self):
        return self.node.status()["pool"]

    def held_by(self, pid):
        """The bytes that count against a process."""
        pods = [pod for pod in self.node.status()["pods"] if pid in pod["pids"]]
        return sum(pod["liveBytes"] + pod["retiredBytes"] for pod in pods)

    def close(self):
        while self._cleanups:
            self._cleanups.pop()()


def _end(process):
    with process:
        process.kill()
