"""No transport: the client calls the handler. Every other's output must equal this one's."""

from ..job import Job
from ..results import Setting
from .base import Collect, Connection, Fill, PrivateFrame, Transport, WindowedConnection


class InProcess(Transport):
    name = "in-process"
    serves = False

    def connect(self, job: Job) -> Connection:
        return InProcessConnection(job)


class InProcessConnection(WindowedConnection):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._handle = job.load_handler()
        self._reply = PrivateFrame(self.reply_bytes)

    def send(self, setting: Setting, fill: Fill) -> Collect:
        self._handle(self.filled(fill), reply := self._reply.get())
        return lambda read: read(reply)
