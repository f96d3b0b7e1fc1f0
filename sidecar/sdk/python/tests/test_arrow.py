import numpy as np
import pyarrow as pa
import pytest

from memlane import _arrow

ROWS = 50_000
TABLE = pa.table(
    {
        "number": np.arange(ROWS),
        "text": [None if row % 7 == 0 else str(row) for row in range(ROWS)],
        "category": pa.array(["a", "b"] * (ROWS // 2)).dictionary_encode(),
        "list": [[row] * (row % 3) for row in range(ROWS)],
    },
    metadata={"origin": "test"},
)


@pytest.mark.parametrize(
    "table",
    [TABLE, TABLE.slice(13, 999), TABLE.slice(0, 0), pa.concat_tables([TABLE, TABLE])],
    ids=["whole", "sliced", "empty", "chunked"],
)
def test_a_table_comes_back_equal(client, table):
    assert client.call("echo", table).value.equals(table, check_metadata=True)


def test_a_record_batch_stays_a_record_batch(client):
    batch = TABLE.to_batches()[0]
    (reply,) = client.call("echo", [batch]).value
    assert isinstance(reply, pa.RecordBatch)
    assert reply.equals(batch)


def test_columns_are_copied_only_into_shared_memory(client):
    column = TABLE["number"].chunk(0).buffers()[1]
    assert column.address in [pa.py_buffer(piece).address for piece in _arrow.pieces(TABLE)]
    reply = client.call("echo", TABLE)
    stream, received = pa.py_buffer(reply.data), reply.value["number"].chunk(0).buffers()[1]
    assert stream.address <= received.address < stream.address + stream.size
    assert not received.is_mutable


def test_the_data_of_a_table_is_an_ipc_stream(client):
    assert pa.ipc.open_stream(client.call("echo", TABLE).data).read_all().equals(TABLE)
