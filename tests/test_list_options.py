"""A command's input may follow an option that takes several words."""

import shlex
from pathlib import Path

import pytest

from porecall import cli as client
from porecall.errors import UsageError
from porecall_export import cli as models
from porecall_models import cli as train
from porecall_models.evaluation import cli as evaluate


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "run", "more", "6mA", "a.npz", "a.fq", "b.fq", "a.fast5", "b.fast5", "x.ckpt":
        Path(name).touch()


@pytest.mark.parametrize(
    ("command", "before", "inputs", "after"),
    [
        (client, "--modified-bases 5mC 6mA@v1.0", "a.pod5 run/ more", "-o a.bam"),
        (client, "-o a.bam --modified 5mC 6mA", "a.tar.gz", ""),
        (client, "--modified-bases 5mC 4mC", "run", "-o a.bam"),
        (client, "--modified-bases 5mC", "6mA/", "-o a.bam"),
        (train, "--set a.b=1 c.d=x/y.npz", "absent.npz", "-o out"),
        (train, "--set a.b=1", "lr=1/a.npz", "-o out"),
        (train, "--calls a.fq b.fq --set a.b=1", "a.npz", "-o out"),
        (train, "-o out --methylated dam dcm", "a.npz", ""),
        (train, "-o out --partner x.ckpt", "a.npz", ""),
        (train, "-o out --model one two", "a.npz", ""),
        (train, "prepare -o out --reference a.fa b.fa.gz", "a.pod5 b.POD5", ""),
        (train, "prepare --reference a.fa --hold-out x.pod5 y.pod5", "run", "-o out"),
        (train, "prepare --reference a.fa --calls a.fq b.fq", "run", "-o out"),
        (models, "export --set model.beam_width=1", "absent", "--name mine"),
        (evaluate, "--methylated dam sites.bed", "a.fq b.bam", "--reference a.fa"),
    ],
)
def test_an_input_means_the_same_after_a_list_as_before_it(command, before, inputs, after):
    verb, _, options = before.partition(" ") if before[0] != "-" else ("", "", before)
    first, later = f"{verb} {inputs} {options} {after}", f"{before} {inputs} {after}"
    assert command._parse(shlex.split(later)) == command._parse(shlex.split(first))


def test_call_sets_keep_their_order():
    given = evaluate._parse(shlex.split("--methylated dam b.fq --reference g.fa a.fq"))
    assert (given.calls, given.methylated) == ([Path("b.fq"), Path("a.fq")], ["dam"])


def test_a_list_keeps_its_words_where_there_is_an_input():
    given = client._parse(shlex.split("run --modified-bases 5mC 6mA -o a.bam"))
    assert (given.inputs, given.modified_bases) == (["run"], ["5mC", "6mA"])


def test_a_repeated_list_is_added_to():
    given = train._parse(shlex.split("prepare run --calls a.fq --calls b.fq --reference g -o o"))
    assert given.calls == [Path("a.fq"), Path("b.fq")]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("--set a.b=1 c.d=2 -o out", "required: DATASET"),
        ("--calls a.fq b.fq --methylated dam a.npz -o out", "could be b.fq or a.npz"),
        ("prepare --reference g -o o --calls a.fq a.fast5 b.fast5", "could be a.fast5 or b.fast5"),
    ],
)
def test_an_input_that_is_missing_or_in_doubt_is_refused(line, complaint):
    with pytest.raises(UsageError, match=complaint):
        train._parse(shlex.split(line))
