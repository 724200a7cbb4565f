"""TLS, tokens and access files. Every server here listens on loopback only."""

import json
import os
import queue
import random
import shutil
import socket
import ssl
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http.client import HTTPConnection

import grpc
import pytest
from cryptography import x509
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from porecall.access import remote_server
from porecall.access_file import Access, default_folder
from porecall.address import Address
from porecall.connection import Connection
from porecall.errors import ServerError, UsageError
from porecall.v1 import basecaller_pb2 as pb
from porecall.v1.basecaller_pb2_grpc import BasecallerStub
from porecall_server import cli, metrics
from porecall_server.auth import Tokens
from porecall_server.monitor import serve_metrics
from porecall_server.state import State
from processes import Server, client, run, wait_until
from site_certificates import certify
from test_server import R9, request, segment


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The default folder for access files, empty."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("PORECALL_STATE", raising=False)
    default_folder().mkdir(parents=True)
    return default_folder()


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return State(tmp_path_factory.mktemp("closed") / "porecall" / "server")


@pytest.fixture(scope="module")
def closed(state):
    with Server("--tls", "--state", state.folder, "--threads", 1) as server:
        yield server
        assert Access.read(first(state)).token not in server.log


@pytest.fixture(scope="module")
def plain():
    with Server("--threads", 1) as server:
        yield server


@pytest.fixture
def other(tmp_path):
    """The state of a server that is not running."""
    state = State(tmp_path / "other")
    state.prepare()
    return state


def first(state):
    (path,) = state.folder.glob("*-first.access")
    return path


def token_command(state, verb, *arguments):
    assert cli.main(["token", verb, *map(str, arguments), "--state", str(state.folder)]) == 0


def door(endpoint):
    (name,) = endpoint.names
    return endpoint.meet(name, name.replace("localhost", "127.0.0.1"))


def reach(address, access=None, insecure=False):
    """Make a call, and give the token that it bore."""
    with closing(Connection(remote_server(address, access, insecure))) as connection:
        assert connection.catalogue().offers
        return door(connection.endpoint).token


def channel(server, access):
    """As docs/protocol.md says."""
    trust = json.loads(access.read_bytes())["server"]
    options = [("grpc.ssl_target_name_override", trust["name"]), ("grpc.enable_http_proxy", 0)]
    credentials = grpc.ssl_channel_credentials(trust["certificates"].encode())
    return grpc.secure_channel(server.address, credentials, options)


@contextmanager
def impostor(context):
    """A loopback listener that keeps all it is sent once TLS, if it has any, is set up."""
    heard = []

    def listen():
        with suppress(OSError):
            while True:
                link, _ = listener.accept()
                with link, suppress(OSError):
                    link.settimeout(5)
                    with context.wrap_socket(link, True) if context else link as peer:
                        heard.append(peer.recv(1 << 16))
                        peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=listen, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", heard
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("line", "calls", "metrics"),
    [
        ("", False, False),
        ("--listen localhost --metrics [::1]:9", False, False),
        ("--tls --metrics 127.0.0.1:9", True, False),
        ("--tls-cert site.pem", True, False),
        ("--listen 0.0.0.0:50051", True, False),
        ("--listen [::]:50051 --metrics [::]:9", True, True),
        ("--listen localhost.example", True, False),
        ("--metrics 192.0.2.1:9", False, True),
        ("--listen 0.0.0.0 --metrics 0.0.0.0:9 --insecure-metrics", True, False),
        ("--listen 0.0.0.0 --metrics 0.0.0.0:9 --insecure", False, False),
    ],
)
def test_whatever_is_off_loopback_is_closed_unless_told_otherwise(line, calls, metrics):
    assert cli.closed_ports(cli.parser().parse_args(line.split())) == (calls, metrics)


def test_a_copied_access_file_is_all_a_client_needs(closed, state, home, tmp_path, r9_file):
    path = home / "lab.access"
    made = run("basecall-server", "token", "add", "minion-1", "-o", path, "--state", state.folder)
    address = closed.address.replace("127.0.0.1", "localhost")
    called = client(r9_file, "--server", address, "-o", "-", "--emit-sam")
    assert sum(not line.startswith("@") for line in called.stdout.splitlines()) > 20
    assert closed.metric("porecall_samples_total", client="minion-1") > 0
    assert closed.metric("porecall_bases_total", client="minion-1") > 0

    endpoint = remote_server(address, None, False)
    access = Access.read(path)
    seen = [made.stdout, made.stderr, called.stdout, called.stderr, closed.log]
    seen += [repr(access), repr(endpoint), repr(door(endpoint)), str(endpoint)]
    seen += [kept.read_text() for kept in state.folder.iterdir()]
    assert not any(access.token in text for text in seen)
    assert b"PRIVATE" not in path.read_bytes()
    for secret in path, first(state), state.folder, state.folder / "server.pem":
        assert not secret.stat().st_mode & 0o077


def test_the_servers_own_user_copies_nothing(closed, state, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(state.folder.parent.parent))
    assert reach(closed.address) == Access.read(first(state)).token


def test_each_server_gets_only_its_own_token(closed, plain, state, other, home, monkeypatch):
    shutil.copy(first(state), home / "ours.access.txt")
    os.utime(home / "ours.access.txt", (0, 0))
    shutil.copy(first(other), home / "theirs.access")
    (home / "torn.access").write_text("{")
    token = Access.read(first(state)).token
    assert reach(closed.address) == reach(closed.address, insecure=True) == token
    assert reach(plain.address) == ""
    monkeypatch.setenv("PORECALL_ACCESS", str(first(other)))
    assert reach(plain.address) == ""
    assert reach(closed.address, first(state)) == reach(closed.address, home) == token
    with pytest.raises(ServerError, match="certificate matches no access file"):
        reach(closed.address)


def test_a_wrong_token_a_wrong_certificate_and_no_file_each_have_a_message(
    closed, state, other, tmp_path, r9_file
):
    wrong = tmp_path / "wrong.access"
    wrong.touch(0o600)
    wrong.write_bytes(replace(Access.read(first(state)), token="guess").to_bytes())
    for access, message in (
        (wrong, f"token is wrong or has been revoked; get a new access file in place of {wrong}"),
        (first(other), f"its certificate matches no access file at {first(other)}"),
        ("", f"it needs an access file; copy one from that server into {default_folder()}"),
    ):
        arguments = r9_file, "--server", closed.address, "-o", tmp_path / "out.bam"
        result = client(*arguments, env={"PORECALL_ACCESS": str(access)}, status=1)
        (line,) = result.stderr.splitlines()
        assert line.startswith(f"error: cannot use the server at {closed.address}: ")
        assert message in line
    assert not list(tmp_path.glob("*out.bam*"))


def test_plain_text_off_loopback_needs_insecure_and_bears_no_token(plain, other, home, monkeypatch):
    shutil.copy(first(other), home)
    with pytest.raises(ServerError, match="does not use TLS"):
        reach(plain.address, first(other))
    monkeypatch.setattr(Address, "is_loopback", False)
    with pytest.raises(ServerError, match="add --insecure"):
        reach(plain.address)
    assert reach(plain.address, insecure=True) == reach(plain.address, home, insecure=True) == ""


def test_a_server_that_is_not_vouched_for_hears_nothing(closed, state, other):
    with impostor(other.prepare().context) as (address, heard):
        with pytest.raises(ServerError, match="certificate matches no"):
            reach(address, first(state), insecure=True)
        # Nor if it takes the real server's place just after the handshake that checks.
        endpoint = remote_server(closed.address, first(state), False)
        checked = door(endpoint)
        endpoint.meet = lambda *_: replace(checked, target=f"ipv4:{address}")
        with pytest.raises(ServerError, match="certificate"):
            Connection(endpoint).catalogue()
    assert not any(heard)


def test_a_client_that_has_used_tls_never_falls_back(closed, state, home):
    shutil.copy(first(state), home)
    endpoint = remote_server(closed.address, None, True)
    door(endpoint)
    with impostor(None) as (address, heard):
        endpoint.resolve = lambda _: [address]
        with pytest.raises(ServerError, match="no longer uses TLS"):
            Connection(endpoint).catalogue()
    assert [data[0] for data in heard] == [22]  # One TLS handshake record.


def test_only_the_health_check_needs_no_token(closed, state):
    with channel(closed, first(state)) as link:
        status = health_pb2_grpc.HealthStub(link).Check(health_pb2.HealthCheckRequest()).status
        assert status == health_pb2.HealthCheckResponse.SERVING
        stub, stored = BasecallerStub(link), state.tokens()["first"].sha256
        for attempt in (
            ProtoReflectionDescriptorDatabase(link).get_services,
            lambda: stub.ListModels(pb.ListModelsRequest()),
            lambda: list(stub.Basecall(iter([request([segment(0)], R9)]))),
            lambda: list(stub.Basecall(iter([]), metadata=[("authorization", "Bearer ")])),
            lambda: list(stub.Basecall(iter([]), metadata=[("authorization", f"Bearer {stored}")])),
        ):
            with pytest.raises(grpc.RpcError) as caught:
                attempt()
            assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_revoking_ends_that_tokens_streams_and_no_other(closed, state, tmp_path, capsys):
    with channel(closed, first(state)) as link:
        streams = {}
        for name in "idle", "busy", "kept":
            token_command(state, "add", name, "-o", tmp_path / name)
            borne = [("authorization", f"Bearer {Access.read(tmp_path / name).token}")]
            work = queue.SimpleQueue()
            replies = BasecallerStub(link).Basecall(iter(work.get, None), 60, borne)
            work.put(request([segment(0)], R9))
            assert next(replies).replies[0].call.moves
            streams[name] = work, replies
        for _ in range(12):  # Nobody reads the answers yet.
            streams["busy"][0].put(request([pb.Segment()] * 4000, R9))
        token_command(state, "revoke", "idle")
        token_command(state, "revoke", "busy")
        token_command(state, "add", "idle", "-o", tmp_path / "again")
        for name in "idle", "busy":
            wait_until(lambda name=name: not closed.metric("porecall_clients", client=name), 20)
            with pytest.raises(grpc.RpcError, match="revoked"):
                list(streams[name][1])
        assert closed.metric("porecall_clients", client="kept") == 1
        streams["kept"][0].put(request([segment(1)], R9))
        for work, _ in streams.values():
            work.put(None)
        assert [response.replies[0].id for response in streams["kept"][1]] == [1]
    with pytest.raises(ServerError, match="revoked"):
        reach(closed.address, tmp_path / "idle")
    assert reach(closed.address, tmp_path / "again")
    token_command(state, "list")
    names = {line.split("\t")[0] for line in capsys.readouterr().out.splitlines()}
    assert names & {"first", "idle", "busy", "kept"} == {"first", "idle", "kept"}


def test_a_running_server_keeps_its_tokens_while_its_state_is_away(closed, state):
    path = state.folder / "state.json"
    away = path.rename(path.with_name("away"))
    try:
        wait_until(lambda: "keeping the tokens last read" in closed.log, 20)
        assert reach(closed.address, first(state))
        with channel(closed, first(state)) as link, pytest.raises(grpc.RpcError) as caught:
            list(BasecallerStub(link).Basecall(iter([]), 20, [("authorization", "Bearer new")]))
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
    finally:
        away.rename(path)


def test_mistakes_with_tokens_change_nothing(other, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").write_text("mine")
    for state, arguments, message in (
        (other, ["add", "first"], "already a token"),
        (other, ["add", "../up"], "cannot name a token"),
        (other, ["add", "new", "-o", "taken"], "taken exists"),
        (other, ["revoke", "new"], "no token of that name"),
        (State(tmp_path / "none"), ["add", "new"], "no server keeps its state"),
    ):
        with pytest.raises(UsageError, match=message):
            token_command(state, *arguments)
    assert list(other.tokens()) == ["first"]
    assert {path.name for path in tmp_path.iterdir()} == {"config", "other", "taken"}
    assert (tmp_path / "taken").read_text() == "mine"


def test_servers_and_commands_that_run_at_once_agree(tmp_path):
    def begin(number):
        state = State(tmp_path / "state")
        trust = state.prepare().trust
        state.add(f"n{number}", lambda _: None)
        return trust

    with ThreadPoolExecutor(6) as pool:
        (trust,) = set(pool.map(begin, range(6)))
    state = State(tmp_path / "state")
    access = Access.read(first(state))
    assert (access.server, len(state.tokens())) == (trust, 7)
    assert Tokens(state.tokens).name(f"Bearer {access.token}") == "first"


def test_half_made_state_is_finished_and_damaged_state_is_never_replaced(other):
    trust = other.prepare().trust
    (other.folder / "state.json").unlink()
    assert other.prepare().trust == trust
    assert Tokens(other.tokens).name(f"Bearer {Access.read(first(other)).token}") == "first"
    for name in "state.json", "server.pem":
        whole = (other.folder / name).read_bytes()
        (other.folder / name).write_bytes(whole[:300])
        with pytest.raises(UsageError, match=f"{name}.*restore it"):
            other.prepare()
        (other.folder / name).write_bytes(whole)
    (other.folder / "server.pem").unlink()
    with pytest.raises(UsageError, match="is missing; restore it"):
        other.prepare()
    certificate = x509.load_pem_x509_certificate(trust.certificates.encode())
    assert certificate.not_valid_before_utc.year == 1970
    assert certificate.not_valid_after_utc.year == 9999


def test_a_sites_certificate_can_be_renewed_without_new_access_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    middle = certify(tmp_path, "middle", issuer=certify(tmp_path, "root"))
    certify(tmp_path, "old", ["*.lab.example", "gpu.example"], middle)
    certify(tmp_path, "new", ["gpu.example", "*.lab.example"], middle)
    certify(tmp_path, "late", ["*.lab.example"], middle, days=-1)
    certify(tmp_path, "neighbour", ["printer.example"], middle)

    def site(name):
        return "--tls-cert", f"{name}.crt", "--tls-key", f"{name}.key", "--tls-ca", "root.crt"

    state = State(tmp_path / "state")
    for arguments, message in (
        (site("old")[:2], "no unencrypted private key"),
        (site("old")[:4], "with --tls-ca"),
        ((*site("old"), "--tls-key", "new.key"), "is not the key"),
        ((*site("old"), "--tls-cert", "old.key"), "no whole certificate"),
        (site("late"), "has expired"),
    ):
        with pytest.raises(UsageError, match=message):
            token_command(state, "init", *arguments)
    token_command(state, "init", *site("old"))
    with Server(*site("new"), "--state", state.folder, "--threads", 1) as server:
        assert reach(server.address, first(state))
        assert "warning" not in server.log
    for name, message in ("late", "out of date"), ("neighbour", "matches no access file"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(f"{name}.crt", f"{name}.key")
        with impostor(context) as (address, _), pytest.raises(ServerError, match=message):
            reach(address, first(state))


def test_closed_metrics_need_a_token_and_healthz_does_not(other):
    access = Access.read(first(other))
    server = serve_metrics(Address("127.0.0.1", 0), other.prepare().context, Tokens(other.tokens))

    def get(path, token=""):
        with closing(HTTPConnection(*server.server_address)) as web:
            link = socket.create_connection(server.server_address, 5)
            web.sock = access.server.context().wrap_socket(link, server_hostname="porecall")
            web.request("GET", path, headers={"Authorization": f"Bearer {token}"})
            page = web.getresponse()
            return page.status, b"porecall_queue_samples" in page.read()

    with server, socket.create_connection(server.server_address):  # This one stays silent.
        assert get("/metrics") == get("/", "guess") == (401, False)
        assert get("/metrics", access.token) == (200, True)
        other.revoke("first")
        assert get("/metrics", access.token) == (401, False)
        assert get("/healthz") == (503, False)
        metrics.SERVING.set()
        assert get("/healthz") == (200, False)
        metrics.SERVING.clear()
        server.shutdown()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_access_file_survives_windows_and_new_fields(other, tmp_path, encoding):
    text = first(other).read_text().replace("{", '{"later": 1,')
    (tmp_path / "copy").write_text(f"\n{text}\n", encoding, newline="\r\n")
    assert Access.read(tmp_path / "copy") == Access.read(first(other))


def test_what_is_no_access_file_is_refused_without_being_quoted(other, tmp_path):
    text = first(other).read_text()
    for name, content in (
        ("newer", text.replace('"format_version": 1', '"format_version": 2')),
        ("deep", "[" * 100_000),
        ("large", " " * (1 << 20) + text),
    ):
        (tmp_path / name).write_text(content)
    for access, message in (
        (tmp_path / "newer", "upgrade porecall"),
        (tmp_path / "deep", "damaged"),
        (tmp_path / "large", "larger than 1 MiB"),
        (tmp_path / "absent", "No such file"),
        (other.folder / "state.json", "another kind of file"),
        (text, "not its text"),
    ):
        with pytest.raises(UsageError, match=message) as caught:
            remote_server("localhost", access, False)
        assert json.loads(text)["token"] not in str(caught.value)


def test_fuzzed_access_files_are_read_or_refused_in_one_line(other, tmp_path):
    whole, token = first(other).read_bytes(), Access.read(first(other)).token
    odd = [
        None,
        True,
        -1,
        2,
        1e400,
        "",
        "\0",
        "\ud800",
        "é",
        "a..b",
        "x" * 70,
        "a\nb",
        [],
        {},
        token,
    ]
    rng, ends, path = random.Random(0), Counter(), tmp_path / "fuzzed"
    for turn in range(900):
        if turn % 3:
            data, at = bytearray(whole), rng.randrange(len(whole))
            data[at : at + rng.choice([0, 1, 1, 9, 999])] = rng.randbytes(rng.randrange(3))
        else:
            fields = json.loads(whole)
            part = rng.choice([fields, fields["server"]])
            part[rng.choice(list(part))] = rng.choice(odd)
            data = json.dumps(rng.choice([fields] * 9 + odd)).encode()
        path.write_bytes(data)
        try:
            access = Access.read(path)
        except UsageError as error:
            ends[str(error).removeprefix(f"cannot use {path} as an access file: ")] += 1
            continue
        ends["read"] += 1
        assert access.token.isascii()
        assert access.token.isprintable()
        buffers = ssl.MemoryBIO(), ssl.MemoryBIO()
        access.server.context().wrap_bio(*buffers, server_hostname=access.server.name)
    del ends["it is in a newer format; upgrade porecall"]
    assert ends.keys() == {"read", "it is damaged, or is another kind of file; copy it again"}
