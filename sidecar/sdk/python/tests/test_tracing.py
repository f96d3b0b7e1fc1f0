"""The application's own spans, made with OpenTelemetry's SDK, join one trace across a call."""

import json

import pytest

import memlane

SET_UP = """
import asyncio, json
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider

tracer = TracerProvider().get_tracer("test")
"""

SERVER = """
server = memlane.Server("traced")

def describe():
    with tracer.start_as_current_span("server") as span:
        parent = span.parent and [hex(span.parent.trace_id), hex(span.parent.span_id)]
        return {"parent": parent, "baggage": dict(baggage.get_all())}

async def later(request):
    await asyncio.sleep(0.001)
    return describe()

server.handler("def")(lambda request: describe())
server.handler("async")(later)
server.handler("batch", batch=4)(lambda requests: [describe()] * len(requests))
server.serve()
"""

CLIENT = """
client, seen = memlane.connect("traced", timeout=30), {}
with tracer.start_as_current_span("client") as span:
    own = span.get_span_context()
    seen["own"] = [hex(own.trace_id), hex(own.span_id)]
    seen["joined"] = [
        client.call("def").value,
        client.submit("async", metadata={"own": "key"}).result().value,
        *(reply.value for reply in client.map("batch", range(3))),
    ]
    seen["given"] = client.call("def", metadata={"traceparent": f"00-{1:032x}-{2:016x}-01"}).value
    seen["garbled"] = client.call("def", metadata={"traceparent": "nonsense"}).value
    context.attach(baggage.set_baggage("tenant", "a"))
    seen["baggage"] = client.call("def").value
    seen["crowded"] = client.call("def", metadata={"full": "x" * 8180}).value
context.attach(context.Context())
seen["outside"] = [client.call(operation).value for operation in ("def", "async")]
print(json.dumps(seen))
"""


def test_a_handlers_span_is_a_child_of_its_callers(rig):
    rig.start_sidecar()
    rig.start(SET_UP + SERVER)
    seen = json.loads(rig.run(SET_UP + CLIENT))

    orphan = {"parent": None, "baggage": {}}
    assert [reply["parent"] for reply in seen["joined"]] == [seen["own"]] * 5
    assert seen["given"]["parent"] == ["0x1", "0x2"]
    assert seen["baggage"] == {"parent": seen["own"], "baggage": {"tenant": "a"}}
    assert [seen["garbled"], seen["crowded"], *seen["outside"]] == [orphan] * 4


def test_a_propagator_that_raises_fails_only_its_own_call(shared_rig):
    shared_rig.start_sidecar()
    shared_rig.start("""
        import replica
        from opentelemetry import propagate
        propagate.get_global_textmap().extract = lambda *_, **__: int("unreadable")
        replica.build(1).serve()
    """)
    client = shared_rig.connect()
    with pytest.raises(memlane.HandlerError, match="unreadable"):
        client.call("echo", metadata={"traceparent": "any"})
    assert client.call("echo", 1).value == 1


def test_opentelemetry_is_not_imported_for_an_application_that_does_not_use_it(shared_rig):
    shared_rig.start_sidecar()
    code = """
        import sys
        server = memlane.Server("plain")
        server.handler("keys")(lambda request: len(request.metadata))
        with server, memlane.connect("plain") as client:
            print(client.call("keys").value, "opentelemetry" in sys.modules)
    """
    assert shared_rig.run(code) == "0 False"
