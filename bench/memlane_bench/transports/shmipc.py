"""shmipc has no Python interface, so its client and server are Rust, in bench/ipc."""

from .base import Peer


class Shmipc(Peer):
    name = "shmipc"
