"""A client written from docs/protocol.md alone sends the golden vectors to a real replica."""

import fcntl
import http.client
import json
import mmap
import os
import re
import socket
import struct
import zlib
from contextlib import ExitStack
from pathlib import Path

import pytest
from rig import PATIENCE, SERVICE, eventually, noise

ROOT = Path(__file__).parents[4]
GOLDEN = ROOT / "sidecar/wire/vectors"
SPECIFICATION = (ROOT / "docs/protocol.md").read_text()
TAIL, RECORDS = 0, 4096
SEAL_FUTURE_WRITE = 0x10


def read_vectors(text):
    sections = re.findall(r"\[(.+)\]([^\[]*)", re.sub("#.*", "", text))
    return {name: bytes.fromhex(digits) for name, digits in sections}


def read_messages(direction):
    lines = (GOLDEN / f"v1-to-{direction}.jsonl").read_text().splitlines()
    return {message["type"]: message for message in map(json.loads, lines)}


VECTORS = read_vectors((GOLDEN / "v1.txt").read_text())
MESSAGES = read_messages("sidecar")


def record(frame):
    return struct.pack("<I", len(frame)) + frame


def without_journey(frame):
    """Bytes 1 to 4 say how the sender chose to copy."""
    return frame[:1] + frame[5:]


class Client:
    """Makes one call. It rings after each frame and never sleeps, so it needs no fence."""

    def __init__(self, path, stack):
        self.stack = stack
        self.sidecar = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self.sidecar.settimeout(PATIENCE)
        self.sidecar.connect(path)
        self.send("hello")
        assert self.expect("welcome")[0]["version"] == 1
        self.send("connect")
        self.send("presented")
        channel, ring = self.expect("channel")[1]
        self.channel = stack.enter_context(socket.socket(fileno=os.dup(channel)))
        self.channel.settimeout(PATIENCE)
        self.own = self.map_as_writer(ring)
        socket.send_fds(self.channel, [b"\x01"], [ring])
        packet, (ring,) = self.receive(self.channel)
        assert packet == b"\x01"
        self.peer = stack.enter_context(mmap.mmap(ring, 0, prot=mmap.PROT_READ))

    def send(self, kind):
        self.sidecar.send(json.dumps(MESSAGES[kind]).encode())

    def receive(self, source):
        packet, descriptors, _, _ = socket.recv_fds(source, 64 << 10, 2)
        for descriptor in descriptors:
            self.stack.callback(os.close, descriptor)
        return packet, descriptors

    def expect(self, kind):
        while True:
            packet, descriptors = self.receive(self.sidecar)
            if (message := json.loads(packet))["type"] == kind:
                return message, descriptors

    def map_as_writer(self, segment):
        memory = self.stack.enter_context(mmap.mmap(segment, 0))
        fcntl.fcntl(segment, fcntl.F_ADD_SEALS, SEAL_FUTURE_WRITE | fcntl.F_SEAL_SEAL)
        return memory

    def attach_segment(self):
        self.send("allocate")
        answer, (segment,) = self.expect("segment")
        memory = self.map_as_writer(segment)
        socket.send_fds(self.channel, [struct.pack("<BQ", 2, answer["handle"])], [segment])
        return answer["handle"], memory

    def call(self, frame):
        self.own[RECORDS : RECORDS + 4 + len(frame)] = record(frame)
        with memoryview(self.own).cast("Q") as words:
            words[TAIL] = -(-(4 + len(frame)) // 64) * 64
        self.channel.send(b"\x00")
        return eventually(self.answer, "the answer")

    def answer(self):
        at, (tail,) = 0, struct.unpack_from("<Q", self.peer, TAIL)
        while at < tail:
            (length,) = struct.unpack_from("<I", self.peer, RECORDS + at)
            frame = self.peer[RECORDS + at + 4 :][:length]
            if frame[0] in (2, 3):
                return frame
            at += -(-(4 + length) // 64) * 64
        return None


@pytest.fixture
def bare(running):
    with ExitStack() as stack:
        yield Client(running.socket, stack)


def test_the_golden_request_gets_the_golden_reply(bare):
    reply = bare.call(VECTORS["request/inline"])
    assert without_journey(reply) == without_journey(VECTORS["reply/inline"])


def test_a_payload_in_a_segment_arrives(bare):
    number, memory = bare.attach_segment()
    memory[8192:12288] = data = noise(4096).tobytes()
    operation, manifest = b"checksum", bytes([8, 1, 0, 0x80, 0x20])
    head = struct.pack("<8BQQHHQ", 1, 0, 0, 0, 0, len(operation), 1, 0, 1, 0, 0, len(manifest), 0)
    frame = head + operation + manifest + struct.pack("<3Q", number, 8192, 4096)
    reply = bare.call(frame + bytes(-len(frame) % 16))
    assert reply[36:45] == struct.pack("<Bq", 3, zlib.crc32(data))


def test_the_same_frames_pass_between_nodes(shared_rig):
    peer_socket = shared_rig.socket.replace("memlane.sock", "peer.sock")
    flags = [f"--peer-socket={peer_socket}", "--calibration=off"]
    sidecar = shared_rig.start(f"from memlane.__main__ import main; main(['sidecar', *{flags}])")
    assert sidecar.stdout.readline().startswith("ready")
    shared_rig.start_replica(wait=False)
    shared_rig.connect()

    preamble = re.search(r'```json\n(\{"protocol".*?)```', SPECIFICATION, re.DOTALL)[1]
    preamble = preamble.replace("vision/detector", f"default/{SERVICE}").replace(
        "vision", "default"
    )
    connection = http.client.HTTPConnection("node")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(peer_socket)
        body = record(preamble.encode()) + record(VECTORS["request/inline"])
        media_type = "application/vnd.memlane.peer.v1"
        connection.request("POST", "/peer/v1/call", body, {"Content-Type": media_type})
        response = connection.getresponse()
        assert (response.status, response.getheader("Content-Type")) == (200, media_type)
        answer = response.read()
    while answer.startswith(record(b"")):
        answer = answer[4:]
    golden = record(VECTORS["reply/inline"])
    # The call's number and deadline are ignored here.
    assert (answer[:5], answer[28:]) == (golden[:5], golden[28:])


def test_the_specification_shows_the_vectors_and_every_message():
    shown = read_vectors(re.search(r"```text\n(\[request.*?)```", SPECIFICATION, re.DOTALL)[1])
    assert shown == {"request/inline": VECTORS["request/inline"]}
    kinds = [*read_messages("sidecar"), *read_messages("process")]
    assert [kind for kind in kinds if f"`{kind}`" not in SPECIFICATION] == []
