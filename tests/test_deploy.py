"""The deployment files, read by the tools that users will give them to."""

import json
import os
import re
import shutil
import subprocess
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dockerfile import read_stages
from porecall import cli as client_cli
from porecall_export import cli as models_cli
from porecall_server import cli as server_cli
from porecall_server.server import DRAIN_S
from processes import BIN, client
from real_data import ROOT
from tools import run_tool

DEPLOY = ROOT / "deploy"


def compose(*profiles, **variables):
    """The services. No .env file or variable of whoever runs the tests is read."""
    chosen = [f"--profile={name}" for name in profiles]
    command = "--env-file", os.devnull, *chosen, "config", "--format", "json"
    printed = run_tool("docker-compose", *command, cwd=ROOT, env=variables).stdout
    return json.loads(printed)["services"]


def kustomize(folder, tmp_path):
    """The objects by kind, once they have passed Kubernetes' own schemas."""
    run_tool("kubectl", "kustomize", folder, "-o", built := tmp_path / "built.yaml")
    run_tool("kubernetes-validate", "--strict", built)
    return {item["kind"]: item for item in yaml.safe_load_all(built.read_text())}


def pod_of(workload):
    pod = workload["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["image"].rpartition(":")[2] in read_stages()
    assert {"name": "tmp", "mountPath": "/tmp"} in container["volumeMounts"]
    assert [m["name"] for m in container["volumeMounts"]] == [v["name"] for v in pod["volumes"]]
    return pod, container


def test_the_dockerfile_passes_hadolint():
    run_tool("hadolint", ROOT / "Dockerfile")


@pytest.mark.parametrize(
    ("image", "project", "extras"),
    [
        ("client", "client", ["align"]),
        ("cpu", ".", ["align"]),
        ("cuda", ".", ["align", "cuda"]),
        ("cuda12", ".", ["align", "cuda12"]),
    ],
)
def test_an_images_pins_match_pyproject(image, project, extras):
    project = tomllib.loads((ROOT / project / "pyproject.toml").read_text())["project"]
    optional = (line for extra in extras for line in project["optional-dependencies"][extra])
    needs = [Requirement(line) for line in [*project["dependencies"], *optional]]
    text = (DEPLOY / "requirements" / f"{image}.txt").read_text()
    assert not re.search(r"://|^-", text, re.MULTILINE), "an index or a path has been written in"
    pins = re.findall(r"^([\w-]+)==(\S+).*\(.*pyproject.toml\)", text, re.MULTILINE)
    stale = "run `make pins`"
    assert {name for name, _ in pins} == {canonicalize_name(need.name) for need in needs}, stale
    for need in needs:
        versions = [version for name, version in pins if name == canonicalize_name(need.name)]
        assert all(version in need.specifier for version in versions), f"{need}: {stale}"
    assert f"deploy/requirements/{image}.txt" in str(read_stages()[f"{image}-libraries"])
    assert f"--from={image}-libraries" in str(read_stages()[image])


def test_the_gpu_images_insist_on_a_gpu():
    stages = read_stages()
    assert stages["cuda"][0] == stages["cuda12"][0] == "gpu-server"
    _, *arguments = json.loads(dict(stages["gpu-server"][1])["ENTRYPOINT"])
    assert server_cli.parser().parse_args(arguments).device.startswith("cuda")


def test_compose_starts_one_server_and_profiles_add_the_rest():
    assert set(compose()) == {"server"}
    assert set(compose("cpu", "watch", "monitoring")) == {
        "server",
        "watcher",
        "prometheus",
        "grafana",
    }
    assert set(gpu := compose("gpu", PORECALL_CUDA="cuda12")) == {"server-gpu"}
    assert gpu["server-gpu"]["build"]["target"] == "cuda12"


def test_compose_confines_every_service_and_opens_no_port_unasked():
    services = compose("*")
    for service in services.values():
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
        assert service.get("build", {}).get("target", "cpu") in read_stages()
        for volume in service["volumes"]:
            assert "/deploy/" not in volume["source"] or (ROOT / volume["source"]).exists()
    assert int(services["server"]["stop_grace_period"].removesuffix("s")) > DRAIN_S + 1

    def published(services):
        return {(p["host_ip"], p["target"]) for s in services.values() for p in s.get("ports", [])}

    assert published(services) == {("127.0.0.1", 50051), ("127.0.0.1", 3000)}
    opened = compose("*", PORECALL_BIND="0.0.0.0")
    assert published(opened) == {("0.0.0.0", 50051), ("127.0.0.1", 3000)}
    arguments = ["--listen", "0.0.0.0:50051", *opened["server"]["command"]]
    assert server_cli.closed_ports(server_cli.parser().parse_args(arguments))[0]


def test_the_watcher_is_given_the_paths_that_are_mounted_for_it():
    watcher = compose("watch")["watcher"]
    given = client_cli.parser().parse_intermixed_args(watcher["command"])
    mounted = [each["target"] for each in watcher["volumes"] + watcher["secrets"]]
    assert [*given.inputs, given.output.rstrip("/"), given.access] == mounted
    assert given.server in compose()["server"]["networks"]["default"]["aliases"]


def test_grafana_will_not_start_without_a_password():
    def start(**variables):
        grafana = compose("monitoring", **variables)["grafana"]
        command = [
            w.replace("$$", "$").replace("/run.sh", "echo up") for w in grafana["entrypoint"]
        ]
        return subprocess.run(command, env=grafana["environment"], capture_output=True, text=True)

    assert start(GRAFANA_PASSWORD="chosen").stdout == "up\n"
    refused = start()
    assert (refused.stdout, "GRAFANA_PASSWORD" in refused.stderr) == ("", True)


@pytest.mark.parametrize("components", [False, True], ids=["plain", "gpu and autoscaling"])
def test_kubernetes_finds_probes_and_drains_the_replicas(tmp_path, components):
    folder = shutil.copytree(DEPLOY / "kubernetes", tmp_path / "kubernetes")
    if components:
        top = folder / "kustomization.yaml"
        top.write_text(top.read_text().replace("# - ", "- "))
    objects = kustomize(folder, tmp_path)
    deployment = objects["Deployment"]["spec"]
    pod, container = pod_of(objects["Deployment"])
    labels = deployment["template"]["metadata"]["labels"]
    assert objects["Service"]["spec"]["selector"] == labels
    assert objects["Service"]["spec"]["clusterIP"] == "None"
    assert objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert pod["terminationGracePeriodSeconds"] > DRAIN_S + 1
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    _, *arguments = json.loads(dict(read_stages()["server"][1])["ENTRYPOINT"])
    served = server_cli.parser().parse_args(arguments)
    assert served.listen == f"0.0.0.0:{ports[objects['Service']['spec']['ports'][0]['targetPort']]}"
    for probe in "startupProbe", "readinessProbe", "livenessProbe":
        assert served.metrics == f"0.0.0.0:{ports[container[probe]['httpGet']['port']]}"
        assert container[probe]["httpGet"]["scheme"] == "HTTPS"
    assert container["image"].endswith(":cuda" if components else ":cpu")
    assert ("nvidia.com/gpu" in container["resources"]["limits"]) == components
    assert ("ScaledObject" in objects) == ("replicas" not in deployment) == components


def test_the_archive_job_gives_each_index_a_shard_and_retries_only_what_can_be_mended(tmp_path):
    job = kustomize(DEPLOY / "kubernetes" / "archive", tmp_path)["Job"]
    _, container = pod_of(job)
    words = [word.replace("$(JOB_COMPLETION_INDEX)", "5") for word in container["args"]]
    assert f"--shard=5/{job['spec']['completions']}" in words
    assert client_cli.parser().parse_intermixed_args(words).output == "/calls/shard-5.bam"
    assert (job["spec"]["completionMode"], job["spec"]["backoffLimitPerIndex"]) == ("Indexed", 5)
    rules = {rule["action"]: rule for rule in job["spec"]["podFailurePolicy"]["rules"]}
    assert rules["FailIndex"]["onExitCodes"]["values"] == [2, 3]
    assert rules["FailIndex"]["onExitCodes"]["containerName"] == container["name"]


def test_the_models_job_is_a_valid_command(tmp_path):
    _, container = pod_of(kustomize(DEPLOY / "kubernetes" / "models", tmp_path)["Job"])
    models_cli.parser().parse_args(container["command"][1:])


def test_the_slurm_tasks_call_every_read_once_and_do_not_retry_a_mistake(tmp_path, server, r9_file):
    def task(index, *options):
        path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        variables = os.environ | {"SLURM_ARRAY_TASK_ID": str(index), "SHARDS": "2", "PATH": path}
        command = [DEPLOY / "basecall.sbatch", r9_file, tmp_path / "my calls", *options]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    def records(*paths):
        lines = (
            line for p in paths for line in run_tool("samtools", "view", p).stdout.splitlines()
        )
        return sorted(line.split("\t")[:11] for line in lines)

    mistaken = task(0, "--no-such-option")
    assert (mistaken.returncode, mistaken.stderr.count("error:")) == (2, 1)
    assert [task(index, "--server", server.address).returncode for index in (0, 1)] == [0, 0]
    client(r9_file, "-o", whole := tmp_path / "whole.bam", "--server", server.address)
    assert records(*(tmp_path / "my calls").glob("shard-?.bam")) == records(whole) != []
