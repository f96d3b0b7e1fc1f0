"""What the wheel alone must give. .ci/test-install runs this in a clean environment."""

import subprocess
import sys
from importlib import metadata, resources

import numpy as np

import memlane

installed = {package.name for package in metadata.distributions()} - {"pip", "setuptools"}
assert installed == {"memlane", "numpy"}, installed
assert resources.files("memlane").joinpath("py.typed").is_file()

with memlane.local() as node:
    server = memlane.Server("doubler", socket=node.socket)
    server.handler("double")(lambda request: request.value * 2)
    server.start()
    with memlane.connect("doubler", socket=node.socket, timeout=30) as client:
        values = np.arange(1 << 20)
        assert np.array_equal(client.call("double", values, timeout=30).value, values * 2)
    server.stop()

demo = subprocess.run(
    [sys.executable, "-m", "memlane", "demo"], capture_output=True, text=True, check=False
)
assert demo.returncode == 1, demo
assert "pip install" in demo.stderr, demo.stderr
assert "Traceback" not in demo.stderr, demo.stderr

print("The installed SDK made a call, and its demo asked for the extra.")
