import contextlib
import tempfile

import pytest
from rig import Rig

DELIVERIES = ["shared", "isolated"]


@contextlib.contextmanager
def _rig(delivery):
    # Not pytest's directory, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory() as path, contextlib.closing(Rig(path, delivery)) as rig:
        yield rig


@pytest.fixture(params=DELIVERIES)
def rig(request):
    """Nothing runs yet. The test is repeated for each delivery."""
    with _rig(request.param) as rig:
        yield rig


@pytest.fixture
def shared_rig():
    """As `rig`, for what does not depend on the delivery or holds only for `shared`."""
    with _rig("shared") as rig:
        yield rig


@pytest.fixture(scope="module", params=DELIVERIES)
def running(request):
    """A sidecar and a replica with four threads, for a module's tests that harm neither."""
    with _rig(request.param) as rig:
        rig.start_sidecar()
        rig.start_replica(threads=4)
        yield rig


@pytest.fixture
def client(running):
    with running.connect() as client:
        yield client
