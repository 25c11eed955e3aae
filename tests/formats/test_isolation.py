import socket

import pytest

from tests.isolation import isolated


@isolated
@pytest.mark.slow
def test_an_isolated_test_has_loopback_and_nothing_else():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
