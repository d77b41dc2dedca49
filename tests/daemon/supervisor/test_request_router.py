"""Which pending requests share one reply from the loop process, and how many may wait."""

import pytest

from thigmo.daemon.protocol.commands import MAX_PENDING_COMMANDS, parse_command
from thigmo.daemon.supervisor.request_router import RequestRouter
from thigmo.daemon.transport.rpc_server import ReplyAddress
from thigmo.realtime.errors import CommandRejectedError


@pytest.fixture
def router():
    return RequestRouter(server=None, handlers={})


def add_request(router, name, **fields):
    """Return whether the request must be forwarded to the loop process."""
    command = parse_command({"cmd": name, **fields})
    router.check_capacity(command)
    return router.add_pending(command, ReplyAddress([b"client"], {})) is not None


def test_stop_merges_only_with_directly_preceding_stop(router):
    assert [add_request(router, name) for name in ("stop", "stop", "follow", "stop")] == [True, False, True, True]
    assert [len(request.addresses) for request in router.pop_all_pending()] == [2, 1, 1]


def test_snapshots_merge_only_with_same_size(router):
    assert add_request(router, "snapshot")
    assert add_request(router, "snapshot", size_px=112)
    for _ in range(MAX_PENDING_COMMANDS - 1):
        assert not add_request(router, "snapshot")
    with pytest.raises(CommandRejectedError, match="16 snapshot requests"):
        add_request(router, "snapshot")


def test_full_queue_rejects_everything_but_stop(router):
    for _ in range(MAX_PENDING_COMMANDS):
        assert add_request(router, "reset")
    with pytest.raises(CommandRejectedError, match="16 commands"):
        add_request(router, "retract")
    assert sum(add_request(router, "stop") for _ in range(100)) == 1


def test_only_one_load_may_be_pending(router):
    add_request(router, "load", bundle="first")
    assert router.is_loading_model
    with pytest.raises(CommandRejectedError, match="being loaded"):
        add_request(router, "load", pca="second")
