"""The images, replayed from the Dockerfile: see tests/dockerfile.py."""

import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from dockerfile import AS_ROOT, Builder
from porecall.address import Address
from porecall_server import metrics
from porecall_server.monitor import serve_metrics
from porecall_server.state import State
from processes import BIN, wait_until
from real_data import ROOT
from tools import run_tool

#: Someone whom the image has never heard of.
HOST_USER = 12345


@pytest.fixture
def image():
    """Makes a container of a target. pytest's own folders are closed to other users."""
    made = []

    def make(target):
        (folder := Path(tempfile.mkdtemp(prefix="porecall-"))).chmod(0o755)
        made.append((builder := Builder(folder, UV_COMPILE_BYTECODE="0"), folder))
        container = builder.container(target)
        check = [BIN / "uv", "pip", "check", "-q", "-p", container.root / "opt/porecall"]
        subprocess.run(check, check=True)
        return container

    yield make
    for builder, folder in made:
        builder.remove(folder)


@contextmanager
def serving(container, log):
    """The entry point, on free ports. Gives the port for calls."""
    command = [re.sub(r":\d+$", ":0", word) for word in container.stage.entrypoint]
    with log.open("w") as file:
        process = container.start(*command, stderr=file)
    try:
        wait_until(lambda: "listening on" in log.read_text() or process.poll() is not None)
        assert "with TLS and tokens" in log.read_text(), log.read_text()
        health_port = re.search(r"metrics on https://\S+:(\d+)", log.read_text())[1]
        container.run(*container.stage.healthcheck[:-1], health_port)
        yield re.search(r"listening on \S+:(\d+)", log.read_text())[1]
        process.terminate()
        assert process.wait(30) == 0
        container.run(*container.stage.healthcheck[:-1], health_port, status=1)
    finally:
        process.kill()
        process.wait()


def mount(container, name, owner=HOST_USER):
    container.root.chmod(0o755)
    (folder := container.root / name).mkdir(parents=True)
    container.root.chmod(0o555)
    if AS_ROOT:
        shutil.chown(folder, owner, owner)
    return folder


def test_the_images_serve_and_call_unprivileged_and_read_only(
    image, tmp_path, r9_file, dorado_folder
):
    server, client = image("cpu"), image("client")
    for place in "here", server.root / "opt/porecall/there":
        server.run("touch", place, status=1)
    assert not list(client.root.glob("opt/porecall/lib/*/site-packages/onnx*"))
    runs, calls, secrets = (mount(client, name) for name in ("runs", "calls", "secrets"))
    shutil.copy(r9_file, runs)
    access = secrets / "access"

    def call(port, name):
        options = "-o", calls / name, "--server", f"127.0.0.1:{port}", "--access", access
        client.run(*client.stage.entrypoint, runs, *options, user=HOST_USER)
        assert not AS_ROOT or (calls / name).stat().st_uid == HOST_USER
        return run_tool("samtools", "fastq", calls / name).stdout

    # As under Compose: the first start makes the state, and the rest is done in the container.
    with serving(server, tmp_path / "first.log") as port:
        access.write_text(server.run("basecall-server", "token", "add", "watcher", "-o", "-"))
        first = call(port, "first.bam")
        assert first.count("\n") == 4 * 24
        given = shutil.copytree(dorado_folder, server.root / "tmp" / dorado_folder.name)
        server.run("basecall-models", "import", given)
        assert dorado_folder.name in server.run("basecall-models", "list")

    # As under Kubernetes: the state is the Secret's files alone, and only /tmp can be written.
    deployment = yaml.safe_load((ROOT / "deploy/kubernetes/server/deployment.yaml").read_text())
    secret = deployment["spec"]["template"]["spec"]["volumes"][1]["secret"]
    state = server.root / "state"
    for path in state.iterdir():
        path.chmod(secret["defaultMode"])
        if AS_ROOT:
            shutil.chown(path, 0, server.stage.user)
        if path.name not in [item["path"] for item in secret["items"]]:
            path.unlink()
    for folder in state, server.root / "models":
        folder.chmod(0o555)
    with serving(server, tmp_path / "second.log") as port:
        assert call(port, "second.bam") == first


@pytest.mark.parametrize("tls", [False, True])
def test_the_health_check_follows_the_server_with_and_without_tls(tmp_path, tls):
    context = State(tmp_path).prepare().context if tls else None
    monitor = serve_metrics(Address("127.0.0.1", 0), context)
    command = [sys.executable, ROOT / "deploy/healthcheck.py", str(monitor.server_address[1])]
    try:
        metrics.SERVING.set()
        assert subprocess.run(command, timeout=60).returncode == 0
        metrics.SERVING.clear()
        assert subprocess.run(command, timeout=60).returncode == 1
    finally:
        metrics.SERVING.clear()
        monitor.shutdown()
        monitor.server_close()
