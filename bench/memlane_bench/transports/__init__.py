"""Every transport. To add a peer, write a `Transport` in a module here and list it below."""

from .base import Transport
from .dev_shm import DevShm
from .grpc import Grpc
from .iceoryx2 import Iceoryx2
from .memlane import Memlane

TRANSPORTS: dict[str, Transport] = {
    transport.name: transport
    for transport in (Memlane(), Iceoryx2(), DevShm(), Grpc(tuned=True), Grpc(tuned=False))
}
