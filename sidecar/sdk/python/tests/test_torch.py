"""These need only torch, NumPy and pytest, so that they can run in an environment of their own."""

import numpy as np
import pytest
import torch

import memlane

pytestmark = pytest.mark.filterwarnings("error")

GRID = torch.arange(4 * 300 * 50, dtype=torch.float32).reshape(4, 300, 50)
TENSORS = {
    "plain": GRID,
    "permuted": GRID.permute(2, 0, 1),
    "transposed": GRID[0].T,
    "stepped": GRID[:, ::3, 1::2],
    "expanded": torch.arange(5).expand(1000, 5),
    "bfloat16": GRID.bfloat16(),
    "stepped bfloat16": GRID.bfloat16()[..., ::2],
    "float8": torch.ones(9).to(torch.float8_e4m3fn),
    "bool": GRID > 7,
    "conjugated": torch.tensor([1 + 2j]).conj(),
    "requires grad": torch.ones(3, requires_grad=True) * 2,
    "parameter": torch.nn.Parameter(torch.ones(3)),
    "zero dimensions": torch.tensor(3, dtype=torch.bfloat16),
    "empty": torch.empty(0, 4),
}


@pytest.mark.parametrize("name", TENSORS)
def test_a_tensor_comes_back_equal(client, name):
    sent = TENSORS[name]
    reply = client.call("echo", sent).value
    assert (type(reply), reply.dtype, reply.shape) == (torch.Tensor, sent.dtype, sent.shape)
    assert reply.tolist() == sent.tolist()


def address(message):
    return np.frombuffer(message.data, np.uint8).ctypes.data


def test_the_value_is_a_copy_that_can_be_written(client):
    reply = client.call("echo", GRID)
    reply.value.zero_()
    assert torch.equal(reply.tensor(), GRID)
    assert reply.tensor().data_ptr() != address(reply)


@pytest.mark.parametrize("sent", [GRID, GRID.bfloat16(), GRID.numpy()], ids=["f4", "bf16", "numpy"])
def test_a_tensor_can_be_a_view_that_outlives_its_message(client, sent):
    reply = client.call("echo", sent)
    view = reply.tensor(copy=False)
    assert view.data_ptr() == address(reply)
    del reply
    client.call("echo", torch.zeros_like(GRID))
    assert torch.equal(view, torch.as_tensor(sent))


def test_every_array_in_a_container_becomes_a_tensor(client):
    reply = client.call("echo", {"ids": np.arange(3), "name": "x"}).tensor(copy=False)
    assert torch.equal(reply["ids"], torch.arange(3))
    assert reply["name"] == "x"


def test_a_tensor_over_shared_memory_is_not_copied_by_the_sender(running, client):
    tensor = torch.from_numpy(client.empty((8, 1024), "float32")).fill_(1)
    assert client.call("describe", tensor[2:]).value["copies"] == (running.delivery == "isolated")


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: torch.empty(3, device="meta"), r"device meta; send tensor\.cpu"),
        (lambda: torch.eye(3).to_sparse(), "to_dense"),
    ],
)
def test_a_tensor_with_no_plain_memory_is_refused(client, make, advice):
    with pytest.raises(memlane.InvalidPayload, match=advice):
        client.call("echo", make())


def test_only_arrays_that_torch_can_hold_become_tensors(client):
    with pytest.raises(memlane.InvalidPayload, match="torch has no type"):
        client.call("echo", np.array(["a"])).tensor()
    with pytest.raises(TypeError, match=r"use \.value"):
        client.call("echo", "text").tensor()


def test_a_receiver_without_torch_is_told_to_install_it(shared_rig):
    shared_rig.start_sidecar()
    shared_rig.start("import sys, replica; sys.modules['torch'] = None; replica.build(1).serve()")
    with pytest.raises(memlane.HandlerError, match="needs torch; install it"):
        shared_rig.connect().call("echo", GRID)
