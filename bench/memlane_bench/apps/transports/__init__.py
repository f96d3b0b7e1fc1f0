"""The ways in which a workload's client can reach its server."""

from .base import Transport
from .grpc import Grpc
from .iceoryx2 import Iceoryx2
from .in_process import InProcess
from .memlane import Memlane
from .ray import Ray

TRANSPORTS: dict[str, Transport] = {
    transport.name: transport
    for transport in (InProcess(), Memlane(), Grpc(False), Grpc(True), Iceoryx2(), Ray())
}
