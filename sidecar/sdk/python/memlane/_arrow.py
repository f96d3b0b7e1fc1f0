"""Arrow tables and record batches, which travel as an IPC stream."""

from typing import Any

from memlane._errors import InvalidPayload, Lie

try:
    import pyarrow as pa
except ImportError as error:
    raise InvalidPayload(
        "reading this payload needs pyarrow; install it here, or read the stream from message.data"
    ) from error

# Before this release, reading a stream could unpickle an extension type.
_OLDEST_SAFE_RELEASE = 15


class _Collector:
    """A sink that keeps the buffers it is given, so that the engine makes the only copy."""

    closed = False

    def __init__(self) -> None:
        self.pieces: list[Any] = []
        self.write = self.pieces.append

    def close(self) -> None:
        self.closed = True


def pieces(table: Any) -> list[Any]:
    """The stream for a table or a record batch, as buffers to send end to end."""
    collector = _Collector()
    try:
        with pa.ipc.new_stream(pa.PythonFile(collector, mode="w"), table.schema) as writer:
            writer.write(table)
    except pa.ArrowException as error:
        raise InvalidPayload(
            f"Arrow cannot write the table ({error}); convert that column"
        ) from None
    return collector.pieces


def read(stream: Any, is_batch: bool) -> Any:
    """The table or record batch in a peer's stream, checked in full and not copied."""
    if int(pa.__version__.partition(".")[0]) < _OLDEST_SAFE_RELEASE:
        raise InvalidPayload(
            f"pyarrow {pa.__version__} cannot safely read a peer's table; "
            f"upgrade it to {_OLDEST_SAFE_RELEASE} or later"
        )
    try:
        reader = pa.ipc.open_stream(pa.py_buffer(stream))
        table = reader.read_next_batch() if is_batch else reader.read_all()
        table.validate(full=True)
    except pa.ArrowNotImplementedError as error:
        raise InvalidPayload(f"this pyarrow cannot read the table ({error}); upgrade it") from None
    except (pa.ArrowException, OSError, StopIteration) as error:
        raise Lie(f"it sent a malformed Arrow stream ({str(error)[:200]})") from None
    return table
