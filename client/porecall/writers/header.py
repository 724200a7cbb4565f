"""An output's read groups, and the SAM header that lists them."""

from dataclasses import dataclass
from datetime import datetime, timezone

from porecall import __version__
from porecall.card import ModelCard
from porecall.errors import PorecallError
from porecall.reads import Run
from porecall.writers import escaping


@dataclass(frozen=True)
class Header:
    """What must be known before the first record is written."""

    #: Each run in the input, with the model that calls it.
    groups: tuple[tuple[Run, ModelCard], ...]
    command_line: str


@dataclass(frozen=True)
class ReadGroup:
    id: str
    #: The fields of its @RG line besides ID.
    fields: dict[str, str]
    #: The key=value words that MinKNOW's FASTQ headers give for the run and model.
    words: str


def timestamp(time: datetime) -> str:
    return time.astimezone(timezone.utc).isoformat(timespec="milliseconds")


class ReadGroups:
    def __init__(self, header: Header) -> None:
        self._command_line = header.command_line
        self._groups: dict[tuple[Run, str], ReadGroup] = {}
        # The acquisitions of one protocol run share a read group. Runs that share an id, or have
        # none, but differ in flow cell or sample must not, so all but the first get a number.
        sources: dict[str, list[tuple[str, str]]] = {}
        for run, model in header.groups:
            group_id = f"{escaping.word(run.run_id)}_{model.name}"
            known, source = sources.setdefault(group_id, []), (run.flow_cell_id, run.sample_id)
            if source not in known:
                known.append(source)
            if number := known.index(source):
                group_id += f"_{number + 1}"
            self._groups[run, model.name] = _read_group(group_id, run, model)

    def of(self, run: Run, model: ModelCard) -> ReadGroup:
        group = self._groups.get((run, model.name))
        if group is None:
            raise PorecallError(
                f"the output's header lacks the run {run.run_id!r} with the model {model.name}; "
                "did an input file change while it was being called?"
            )
        return group

    def sam_header(self) -> str:
        lines: dict[str, str] = {}
        for group in self._groups.values():
            fields = "".join(f"\t{key}:{value}" for key, value in group.fields.items())
            lines.setdefault(group.id, f"@RG\tID:{group.id}{fields}\n")
        return (
            "@HD\tVN:1.6\tSO:unknown\n"
            f"@PG\tID:basecaller\tPN:porecall\tVN:{__version__}"
            f"\tCL:{escaping.value(self._command_line)}\n" + "".join(lines.values())
        )


def _read_group(group_id: str, run: Run, model: ModelCard) -> ReadGroup:
    def words(**values: str) -> str:
        return " ".join(f"{key}={escaping.word(value)}" for key, value in values.items())

    description = words(
        runid=run.run_id,
        basecall_model=model.name,
        **({"experiment_id": run.experiment_id} if run.experiment_id else {}),
        acquisition_start_time=timestamp(run.acquisition_start),
        model_stride=str(model.stride),
    )
    fields = {
        "PU": escaping.value(run.flow_cell_id),
        "PM": escaping.value(run.system_name),
        "DT": timestamp(run.protocol_start),
        "PL": "ONT",
        "DS": description,
        "LB": escaping.value(run.sample_id),
    }
    minknow = words(
        runid=run.run_id,
        flow_cell_id=run.flow_cell_id,
        protocol_group_id=run.experiment_id,
        sample_id=run.sample_id,
        basecall_model_version_id=model.name,
    )
    return ReadGroup(group_id, fields, minknow)
