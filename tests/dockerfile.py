"""Replays the Dockerfile in a folder, for machines with no Docker engine.

Each path of the image is moved under that folder, and a fresh virtual environment stands in for
the base image. Root runs the image's commands as its USER. Anyone else stays who they are.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

from processes import BIN
from real_data import ROOT

AS_ROOT = os.geteuid() == 0
#: An absolute path at the start of a word or a value. All but the host's own programs are moved.
_PATH = re.compile(r"(?<![\w.:/-])(?=/\w)")


@dataclass
class Stage:
    environment: dict = field(default_factory=dict)
    workdir: str = "/"
    user: int = 0
    entrypoint: list = field(default_factory=list)
    healthcheck: list = field(default_factory=list)


def read_stages():
    """Each stage's base, and its instructions as (verb, rest of the line)."""
    text = re.sub(r"^#.*", "", (ROOT / "Dockerfile").read_text(), flags=re.MULTILINE)
    stages = {}
    for verb, rest in re.findall(r"^(\S+) (.*)", text.replace("\\\n", " "), re.MULTILINE):
        if verb == "FROM":
            base, name = rest.split(" AS ")
            stages[name] = base, (instructions := [])
        else:
            instructions.append((verb, rest))
    return stages


def _copy(source, target):
    if source.is_dir():  # Hard links, since the libraries are large.
        target.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cp", "-alf", f"{source}/.", target], check=True)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)


def _interpreter():
    """One that the image's user can run, which root's own may not be."""
    ours = Path(sys.executable).resolve()
    public = all(folder.stat().st_mode & 0o001 for folder in ours.parents)
    return ours if public or not AS_ROOT else "/usr/bin/python3"


class Builder:
    """Builds every stage at `root`, since scripts hold their paths, and then sets it aside."""

    def __init__(self, folder, **build_arguments):
        self.root, self._folder, self._arguments = folder / "root", folder, build_arguments
        self._stages, self._built = read_stages(), {}
        rules = re.findall(r"^[^#\n].*", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
        assert (rules[0], rules[-1]) == ("*", "**/__pycache__")
        self._context = folder / "context"
        for name in (rule.removeprefix("!") for rule in rules[1:-1]):
            if (ROOT / name).is_dir():
                ignore = shutil.ignore_patterns("__pycache__")
                shutil.copytree(ROOT / name, self._context / name, ignore=ignore)
            else:
                _copy(ROOT / name, self._context / name)

    def moved(self, text):
        return _PATH.sub(str(self.root), text)

    def container(self, target):
        """The image at `root`, read-only but for /tmp and the folders that its user owns."""
        stage = self._build(target)
        self._start_from(target)
        volumes = [self.root / name for name in ("tmp", "models", "state")]
        for folder, *_ in os.walk(self.root):
            if Path(folder) not in volumes:
                Path(folder).chmod(0o555)
        return Container(self, stage)

    def remove(self, folder):
        if folder.exists():
            subprocess.run(["find", folder, "-type", "d", "-exec", "chmod", "u+w", "{}", "+"])
            shutil.rmtree(folder)

    def _start_from(self, base):
        self.remove(self.root)
        if base in self._stages:
            _copy(self._folder / base, self.root)
            return deepcopy(self._built[base])
        assert base.startswith("python:"), base
        seed = [] if "slim" in base else ["--seed"]
        command = [BIN / "uv", "venv", "-q", *seed, "-p", _interpreter(), self.root / "usr/local"]
        subprocess.run(command, check=True)
        (self.root / "tmp").mkdir()
        (self.root / "tmp").chmod(0o1777)
        return Stage({"PATH": f"{self.root}/usr/local/bin:/usr/bin:/bin"})

    def _build(self, name):
        if name not in self._built:
            base, instructions = self._stages[name]
            for needed in {base, *re.findall(r"--from=(\S+)", str(instructions))}:
                if needed in self._stages:
                    self._build(needed)
            stage = self._start_from(base)
            for verb, rest in instructions:
                self._obey(stage, verb, rest)
            self.root.rename(self._folder / name)
            self._built[name] = stage
        return self._built[name]

    def _obey(self, stage, verb, rest):
        def place(path):
            return self.root / os.path.normpath(Path(stage.workdir, path)).lstrip("/")

        match verb:
            case "ARG" | "ENV":
                for name, value in (word.split("=") for word in shlex.split(self.moved(rest))):
                    value = re.sub(r"\$(\w+)", lambda found: stage.environment[found[1]], value)
                    given = self._arguments if verb == "ARG" else {}
                    stage.environment[name] = given.get(name, value)
            case "WORKDIR":
                stage.workdir = rest
                place(".").mkdir(parents=True, exist_ok=True)
            case "COPY":
                origin, source, target = re.fullmatch(
                    r"(?:--from=(\S+) )?(\S+) (\S+)", rest
                ).groups()
                source = (self._folder / origin if origin else self._context) / source.lstrip("/")
                into_folder = target == "." and source.is_file()
                _copy(source, place(source.name if into_folder else target))
            case "RUN":
                rest = rest if AS_ROOT else re.sub(r" -[og] \d+", "", rest)
                # The host's own settings say how to reach the package index.
                options = {"cwd": place("."), "env": os.environ | stage.environment}
                subprocess.run(["/bin/sh", "-c", self.moved(rest)], check=True, **options)
            case "USER":
                stage.user = int(rest.partition(":")[0])
            case "ENTRYPOINT":
                stage.entrypoint = json.loads(rest)
            case "HEALTHCHECK":
                stage.healthcheck = json.loads(self.moved(rest.partition("CMD")[2]))
            case _:
                assert verb == "EXPOSE", f"{verb} cannot be replayed"


class Container:
    def __init__(self, builder, stage):
        self.root, self.stage = builder.root, stage

    def start(self, *command, user=None, **options):
        """With nothing of the host's environment."""
        user = user or self.stage.user
        assert user, "the image runs as root"
        if AS_ROOT:
            options |= {"user": user, "group": user, "extra_groups": []}
        return subprocess.Popen(
            list(map(str, command)),
            cwd=self.root / self.stage.workdir.lstrip("/"),
            env=self.stage.environment,
            text=True,
            **options,
        )

    def run(self, *command, status=0, **options):
        process = self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
        printed, logged = process.communicate(timeout=300)
        assert process.returncode == status, logged
        return printed
