"""The campaign's checks notice what they are there for."""

import numpy as np
import pytest

from soak import stamps
from soak.ledger import Ledger

STAMP = stamps.Stamp(41, False, 3 << 20, 5000)


def test_a_payload_passes_whole_in_chunks_and_built_in_place():
    payload = STAMP.payload()
    assert stamps.read(payload) == STAMP
    assert STAMP.fill(np.empty(STAMP.size, np.uint8)).tobytes() == payload
    STAMP.check([payload[:4096], payload[4096:]])


@pytest.mark.parametrize(
    "damage",
    [
        lambda it: it[:-1],
        lambda it: it[:-1] + bytes([it[-1] ^ 1]),
        lambda it: bytes([it[0] ^ 1]) + it[1:],
        lambda it: it[: 1 << 20] + it[2 << 20 :] + it[1 << 20 : 2 << 20],
        lambda it: it[:4096] + STAMP._replace(call=42).payload()[4096:],
    ],
    ids=["short", "last bit", "first bit", "swapped chunks", "another call's"],
)
def test_a_damaged_payload_does_not_pass(damage):
    with pytest.raises(stamps.WrongBytes):
        STAMP.check([damage(STAMP.payload())])


@pytest.mark.parametrize(
    ("replicas", "outcome", "complaint"),
    [
        ([0], "answered", None),
        ([1], "PeerLost", None),
        ([0, 3], "PeerLost", "more than once"),
        ([2, 2], "answered", "more than once"),
        ([], "answered", "never ran"),
        ([1], "Unavailable", "Unavailable and ran"),
    ],
)
def test_the_ledger_holds_clients_and_replicas_against_each_other(
    tmp_path, replicas, outcome, complaint
):
    client, server = Ledger(tmp_path), Ledger(tmp_path)
    call = client.new_call(8)
    for replica in replicas:
        server.ran(replica, call)
    client.ended(call, outcome)
    assert +server.outcomes() == {outcome: 1}
    assert [complaint in found for found in server.contradictions()] == [True] * bool(complaint)
