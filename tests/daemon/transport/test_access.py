"""Who may reach the daemon, and how much they may send."""

import stat

import msgpack
import pytest
import zmq

from helpers.cli import run_cli_expect_error, run_cli_json
from thigmo.daemon.client import Client, DaemonError
from thigmo.daemon.config.schema import Config, ReplayConfig
from thigmo.daemon.launcher import launch_daemon
from thigmo.daemon.transport.curve_keys import generate_keys, read_key_pair, read_public_key
from thigmo.daemon.transport.rpc_server import COMMANDS_PER_S, RateLimiter
from thigmo.realtime.errors import CommandRejectedError, ThigmoError
from thigmo.tools.benchmarks.daemon_load import run_flood


@pytest.mark.slow
def test_keygen_keeps_secret_private_and_replaces_nothing(tmp_path):
    paths = run_cli_json("keygen", tmp_path / "lab.v2")
    assert stat.S_IMODE((tmp_path / "lab.v2.key_secret").stat().st_mode) == 0o600
    public, secret = read_key_pair(paths["secret"])
    assert read_public_key(paths["public"]) == public
    assert secret.decode() not in (tmp_path / "lab.v2.key").read_text()
    assert "exists" in run_cli_expect_error("keygen", tmp_path / "lab.v2")
    (tmp_path / "lab.v2.key_secret").chmod(0o644)
    for path, message in ((paths["secret"], "chmod"), (paths["public"], "no secret"), (__file__, "not a key")):
        with pytest.raises(ThigmoError, match=message):
            read_key_pair(path)


@pytest.mark.slow
def test_every_tcp_endpoint_accepts_only_allowed_keys(start_daemon, frames, tmp_path, monkeypatch):
    server, authorized, unauthorized = (
        generate_keys(tmp_path / name) for name in ("server", "authorized", "unauthorized")
    )
    config = tmp_path / "tcp.toml"
    config.write_text("[endpoints]\nsecret_key='server.key_secret'\nallowed_keys=['authorized.key']")
    monkeypatch.setenv("THIGMO_KEY", str(authorized[1]))
    monkeypatch.setenv("THIGMO_SERVER_KEY", str(server[0]))
    daemon = start_daemon("--replay", frames[0], "--config", config, endpoint="tcp://127.0.0.1:*")
    endpoints = run_cli_json("ctl", "status", "--commands", daemon.endpoint)["endpoints"]
    assert next(daemon.client.ticks())["state"] == "idle"
    with Client(daemon.endpoint, 0.3, unauthorized[1]) as client, pytest.raises(DaemonError, match="allow this key"):
        client.stop()

    def can_receive(endpoint, keys, timeout_ms):
        with zmq.Context.instance().socket(zmq.DEALER if endpoint == daemon.endpoint else zmq.SUB) as socket:
            socket.linger = 0
            if keys:
                socket.curve_publickey, socket.curve_secretkey = read_key_pair(keys[1])
                socket.curve_serverkey = read_public_key(server[0])
            socket.connect(endpoint)
            if endpoint == daemon.endpoint:
                socket.send(msgpack.packb({"cmd": "status"}))
            else:
                socket.subscribe(b"")
            return bool(socket.poll(timeout_ms))

    for endpoint in endpoints.values():
        assert can_receive(endpoint, authorized, 20_000), endpoint
        assert not can_receive(endpoint, unauthorized, 200), endpoint
        assert not can_receive(endpoint, None, 200), endpoint
    monkeypatch.delenv("THIGMO_KEY")
    assert "TCP needs keys" in run_cli_expect_error("ctl", "status", "--commands", daemon.endpoint)


def test_rate_is_limited_per_client_except_for_stop():
    limiter = RateLimiter()
    for _ in range(COMMANDS_PER_S - 1):
        limiter.acquire(b"fast", "set", 5.0)
    with pytest.raises(CommandRejectedError, match="at most 500 times a second") as raised:
        limiter.acquire(b"fast", "snapshot", 5.0)
    assert raised.value.code == "too_fast"
    limiter.acquire(b"fast", "stop", 5.0)
    limiter.acquire(b"slow", "set", 5.0)
    limiter.acquire(b"fast", "snapshot", 5.1)


@pytest.mark.slow
def test_flood_and_non_reading_client_do_not_affect_other_clients(frames):
    with launch_daemon(Config(replay=ReplayConfig(str(frames[0])))) as (client, _):
        before = client.status()
        with zmq.Context.instance().socket(zmq.DEALER) as non_reader:
            non_reader.linger, non_reader.rcvhwm, non_reader.rcvtimeo = 0, 1, 20_000
            non_reader.connect(client.endpoint)
            for _ in range(120):
                non_reader.send(msgpack.packb({"cmd": "snapshot"}))
                assert client.snapshot()["image"].any()
            replies = [msgpack.unpackb(non_reader.recv()) for _ in range(120)]
        assert "unread" in replies[-1]["error"]["message"]
        result = run_flood(client, 1.5)
        for key in ("stops", "malformed", "replies"):
            assert result[key] > 0, key
        for key in ("state", "loop_pid", "following"):
            assert client.status()[key] == before[key], key
