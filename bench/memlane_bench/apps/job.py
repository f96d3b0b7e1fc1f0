"""What a client's or a server's process is told as it starts."""

from dataclasses import dataclass
from pathlib import Path

from . import frames
from .workloads import WORKLOADS
from .workloads.base import Workload


@dataclass(frozen=True)
class Job:
    workload: str
    scale: float
    transport: str
    clients: int
    """The server handles as many requests at once."""
    threads: int
    """Of each model."""
    cpus: list[int]
    """To pin the process to, if any."""
    service: str = "bench"
    host: str = ""
    """The server's IP address, if it is in another pod."""
    files: str = ""
    """What the workload has built."""
    directory: str = ""
    """Private to the server and its clients. Its name is unique on the machine."""
    address: str = ""
    """For a client: what the server announced."""
    index: int = 0
    """For a client: which one it is."""

    def open_workload(self) -> Workload:
        return WORKLOADS[self.workload](self.scale)

    def frame_sizes(self) -> tuple[int, int]:
        """Of a request and of a reply."""
        workload = self.open_workload()
        return frames.size(workload.request), frames.size(workload.reply)

    def load_handler(self) -> frames.Handler:
        workload = self.open_workload()
        return frames.handler(workload, workload.server(Path(self.files), self.threads))
