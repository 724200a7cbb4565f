"""The alerts and the dashboard, in a real Prometheus."""

import json
import math
import re
import shutil
import socket
import subprocess
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress

import yaml

from processes import Server, client, run, wait_until
from real_data import ROOT
from tools import run_tool, tool

DEPLOY = ROOT / "deploy"


def test_the_configuration_is_valid_and_each_alert_fires_when_it_should():
    run_tool("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    run_tool("promtool", "test", "rules", cases := ROOT / "tests/alert_cases.yml")
    for alert in re.findall(r"alert: (\w+)", (DEPLOY / "prometheus/alerts.yml").read_text()):
        assert alert in cases.read_text()


@contextmanager
def prometheus(folder, target, access):
    """Scrapes with TLS and a token, as docs/server.md says to. Gives a function that queries it."""
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms"}
    (folder / "server.crt").write_text(access["server"]["certificates"])
    config["scrape_configs"][0] |= {
        "static_configs": [{"targets": [target]}],
        "scheme": "https",
        "authorization": {"credentials": access["token"]},
        "tls_config": {"ca_file": "server.crt", "server_name": "porecall"},
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(DEPLOY / "prometheus/alerts.yml", folder)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(text):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': text})}"
        with suppress(OSError), direct.open(url) as answer:
            values = [float(series["value"][1]) for series in json.load(answer)["data"]["result"]]
            return [value for value in values if math.isfinite(value)]
        return []

    command = tool("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"
    with subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder) as process:
        try:
            yield query
        finally:
            process.kill()


def test_every_query_returns_data_from_a_real_server(tmp_path, r9_file):
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    scaling = yaml.safe_load((DEPLOY / "kubernetes/autoscaling/scaled-object.yaml").read_text())
    queries.append(scaling["spec"]["triggers"][0]["metadata"]["query"])
    state = "--state", tmp_path / "state"
    with Server("--metrics", "0.0.0.0:0", *state) as server:
        access = run("basecall-server", "token", "add", "prometheus", "-o", "-", *state).stdout
        port = re.search(r"metrics on \S+:(\d+)", server.log)[1]
        with prometheus(tmp_path, f"127.0.0.1:{port}", json.loads(access)) as query:
            wait_until(lambda: query("up") == [1])
            # An alert would miss the first fault of a kind if its series began only then.
            assert query('porecall_errors_total{cause="overloaded"}') == [0]
            for name in "first.bam", "second.bam":  # A rate needs two readings.
                client(r9_file, "-o", tmp_path / name, "--server", server.address)
                since = "timestamp(up) > " + str(query("vector(time())")[0])
                wait_until(lambda since=since: query(since))
            answers = {text: query(re.sub(r"\$__\w+", "10m", text)) for text in queries}
            assert [text for text, values in answers.items() if not values] == []
            idle = [text for text, values in answers.items() if not any(values)]
            assert all(re.search("ALERTS|errors|clients|queue_samples", text) for text in idle)
            alerts = (DEPLOY / "prometheus/alerts.yml").read_text()
            assert all(map(query, re.findall(r"porecall_\w+", alerts)))
