"""An output's read groups, and the SAM header that lists them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from functools import cached_property

from porecall import __version__
from porecall.card import ModelCard
from porecall.errors import PorecallError
from porecall.reads import Barcode, Run
from porecall.sam_tags import header_fields
from porecall.writers import escaping


@dataclass(frozen=True)
class Contigs:
    lengths: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.lengths)}

    @cached_property
    def sam_lines(self) -> list[str]:
        return [f"@SQ\tSN:{escaping.contig(name)}\tLN:{n}" for name, n in self.lengths.items()]


@dataclass(frozen=True)
class Header:
    """What must be known before the first record is written."""

    #: Each run in the input, with the model that calls it.
    groups: tuple[tuple[Run, ModelCard], ...]
    command_line: str
    contigs: Contigs = Contigs()
    #: The barcodes that a run's reads can be given, if any are looked for.
    barcodes: Callable[[Run], Sequence[Barcode]] = lambda run: ()
    #: The names of the modified-base models that go with a basecaller.
    modifiers: Callable[[ModelCard], Sequence[str]] = lambda model: ()
    #: Whether records may have barcodes, and whether the input is calls.
    has_barcodes: bool = False
    is_of_calls: bool = False


@dataclass(frozen=True)
class ReadGroup:
    #: Empty for existing calls that say nothing of their run.
    id: str
    #: The fields of its @RG line besides ID.
    fields: dict[str, str]
    #: The key=value words that MinKNOW's FASTQ headers give for the run and model.
    words: str


def timestamp(time: datetime) -> str:
    return time.astimezone(timezone.utc).isoformat(timespec="milliseconds")


def barcode_label(barcode: Barcode) -> str:
    """As the BC tag and the end of a read group's id have it."""
    return escaping.value(barcode.alias or "_".join(filter(None, (barcode.kit, barcode.name))))


class ReadGroups:
    def __init__(self, header: Header, barcodes: Callable[[Run], Iterable[Barcode]]) -> None:
        """It has a group for each run, and one for each of its `barcodes`."""
        self._header, self.contigs, self._barcodes = header, header.contigs, barcodes
        self._groups: dict[tuple[Run, str], dict[Barcode | None, ReadGroup]] = {}
        self._sources: dict[str, list[tuple[str, ...]]] = {}
        for run, model in header.groups:
            self.add(run, model)

    def add(self, run: Run, model: ModelCard) -> None:
        group = _read_group(run, model, self._header.modifiers(model))
        if self._header.is_of_calls:
            group = _as_found(group, run)
        # The acquisitions of one protocol run share a read group. Runs that share an id, or have
        # none, but differ in flow cell or sample must not, so all but the first get a number.
        known = self._sources.setdefault(group.id, [])
        if (source := (run.flow_cell_id, run.sample_id, group.fields.get("SM", ""))) not in known:
            known.append(source)
        if group.id and (number := known.index(source)):
            group = replace(group, id=f"{group.id}_{number + 1}")
        self._groups[run, model.name] = {
            barcode: _barcoded(group, barcode) if barcode else group
            for barcode in (None, *self._barcodes(run))
        }

    def of(self, run: Run, model: ModelCard, barcode: Barcode | None) -> ReadGroup:
        groups = self._groups.get((run, model.name))
        if groups is None:
            raise PorecallError(
                f"the output's header lacks the run {run.run_id!r} with the model {model.name}; "
                "did an input file change while it was being called?"
            )
        return groups.get(barcode) or groups[None]

    def sam_header(self) -> str:
        programs: dict[str, str] = {}
        comments: dict[str, None] = {}
        for line in (line for run, _ in self._groups for line in run.sam_header.split("\n")):
            if line.startswith("@PG\t"):
                programs.setdefault(header_fields(line).get("ID", ""), line)
            elif line.startswith("@CO"):
                comments[line] = None
        own_id = "porecall" if self._header.is_of_calls else "basecaller"
        while own_id in programs:
            own_id += "_"
        previous = "".join(f"\tPP:{program}" for program in list(programs)[-1:])
        command = escaping.value(self._header.command_line)
        programs[own_id] = (
            f"@PG\tID:{own_id}\tPN:porecall{previous}\tVN:{__version__}\tCL:{command}"
        )
        groups: dict[str, str] = {}
        for group in (group for each in self._groups.values() for group in each.values()):
            fields = "".join(f"\t{key}:{value}" for key, value in group.fields.items())
            if group.id:
                groups.setdefault(group.id, f"@RG\tID:{group.id}{fields}")
        lines = [*self.contigs.sam_lines, *programs.values(), *groups.values(), *comments]
        return "".join(f"{line}\n" for line in ["@HD\tVN:1.6\tSO:unknown", *lines])


def _as_found(group: ReadGroup, run: Run) -> ReadGroup:
    """Existing calls keep the read group that they have."""
    last = run.sam_header.rpartition("\n")[2]
    if last.startswith("@RG\t"):
        fields = header_fields(last)
        return ReadGroup(fields.pop("ID"), fields, group.words)
    return group if run.run_id else ReadGroup("", {}, group.words)


def _barcoded(group: ReadGroup, barcode: Barcode) -> ReadGroup:
    own = {
        "SM": barcode.name,
        "al": barcode.shown_name,
        "BC": barcode.sequence,
        "bk": barcode.kit,
    }
    fields = group.fields | {key: escaping.value(value) for key, value in own.items() if value}
    return ReadGroup(
        "_".join(filter(None, (group.id, barcode_label(barcode)))), fields, group.words
    )


def _read_group(run: Run, model: ModelCard, modifiers: Sequence[str]) -> ReadGroup:
    def words(**values: str) -> str:
        return " ".join(f"{key}={escaping.word(value)}" for key, value in values.items())

    description = words(
        runid=run.run_id,
        basecall_model=model.name,
        **({"modbase_models": ",".join(modifiers)} if modifiers else {}),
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
    return ReadGroup(f"{escaping.word(run.run_id)}_{escaping.word(model.name)}", fields, minknow)
