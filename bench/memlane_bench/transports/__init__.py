"""Every transport. To add a peer, write a `Transport` in a module here and list it below."""

from .base import Peer
from .dev_shm import DevShm
from .grpc import Grpc
from .iceoryx2 import Iceoryx2
from .memlane import Memlane
from .shmipc import Shmipc
from .vineyard import Vineyard
from .zenoh import Zenoh

TRANSPORTS: dict[str, Peer] = {
    transport.name: transport
    for transport in (
        Memlane(),
        Iceoryx2(),
        Shmipc(),
        Vineyard(),
        Zenoh(),
        DevShm(),
        Grpc(tuned=True),
        Grpc(tuned=False),
    )
}
