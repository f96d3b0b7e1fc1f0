"""The Python corner of test_languages.py, which describes the tensors and the two roles."""

import sys

import numpy as np

import memlane


def pattern(shape, dtype):
    return (np.arange(np.prod(shape)) % 100).astype(dtype).reshape(shape)


def serve(service):
    server = memlane.Server(service)

    @server.handler("double")
    def double(request):
        return {key: tensor + tensor for key, tensor in request.value.items()}

    server.serve()


def call(service):
    tensors = {
        "frame": pattern((3, 224, 224), "float32"),
        "boxes": pattern((300, 4), "int64").repeat(2, axis=1)[:, ::2],
        "mask": pattern((7,), "uint8"),
    }
    with memlane.connect(service) as client, client.pipeline(depth=2) as pipe:
        in_place = client.empty((3, 224, 224), "float32")
        in_place[:] = tensors["frame"]
        replies = [
            client.call("double", tensors),
            client.submit("double", tensors).result(),
            pipe.result(pipe.submit("double", tensors)),
            client.call("double", {**tensors, "frame": in_place}),
        ]
    for reply in replies:
        for key, tensor in tensors.items():
            np.testing.assert_array_equal(reply.value[key], tensor * 2, strict=True)
    print(len(replies), "replies are right")


{"serve": serve, "call": call}[sys.argv[1]](sys.argv[2])
