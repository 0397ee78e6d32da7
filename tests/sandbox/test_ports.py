"""A port that is reserved for a child stays the child's."""

import socket

from gangline.sandbox.children import reserve_port


def test_a_reserved_port_goes_to_no_server_that_asks_for_any_port():
    reserved = {reserve_port() for _ in range(20)}
    handed_out = set()
    for _ in range(10_000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            handed_out.add(other.getsockname()[1])
    assert len(reserved) == 20
    assert not reserved & handed_out


def test_a_child_can_listen_on_its_port_again_after_a_restart():
    address = "127.0.0.1", reserve_port()
    for _ in range(2):
        with socket.create_server(address), socket.create_connection(address) as client:
            assert client.getpeername() == address
