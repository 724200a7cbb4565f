"""The run and the barcode of an existing call, from its read group or its FASTQ header's words."""

import re
from dataclasses import replace
from functools import lru_cache

from porecall.readers.runs import run_from
from porecall.readers.sequence_files import Entry
from porecall.reads import UNCLASSIFIED, Barcode, Run
from porecall.sam_tags import header_fields

#: A value runs up to the next key, since MinKNOW lets names have spaces.
_WORD = re.compile(r"(?:^|\s)(\w+)=(.*?)(?=\s+\w+=|\s*$)")
_KIT_BARCODE = re.compile(r"(.+)_(barcode\d+)")
_BARCODE_IN_ID = re.compile(r"_[A-Z]{3}-[\w-]+_barcode\d+$")
_BARCODE_FIELDS = "SM", "al", "BC", "bk"


def words_in(text: str) -> dict[str, str]:
    return dict(_WORD.findall(text))


def origin(entry: Entry, words: dict[str, str], is_sorted_anew: bool) -> tuple[Run, Barcode | None]:
    """Calls that are sorted anew leave their barcodes' read groups for that of the run."""
    if entry.is_fastq and not entry.tags:
        keys = "runid", "flow_cell_id", "protocol_group_id", "basecall_model_version_id"
        sample = words.get("sample_id") or words.get("sampleid", "")
        barcode = _barcode(words.get("barcode", ""), words.get("barcode_alias", ""))
        return _minknow_run(*(words.get(key, "") for key in keys), sample), barcode
    # Dorado repeats these fields of the read group where there is no header to hold them.
    own = tuple(f"{key}:{entry.tags[key]}" for key in ("PU", "DT", "DS") if key in entry.tags)
    group_id, label = (str(entry.tags.get(name, "")) for name in ("RG", "BC"))
    return _sam_origin(entry.header, group_id, own, label, is_sorted_anew)


def _barcode(name: str, alias: str) -> Barcode | None:
    if name == UNCLASSIFIED.name:
        return UNCLASSIFIED
    if found := _KIT_BARCODE.fullmatch(name):
        return Barcode(found[2], found[1])
    return Barcode(name, alias="" if alias == name else alias) if name else None


@lru_cache(256)
def _minknow_run(run_id: str, flow_cell_id: str, experiment: str, model: str, sample: str) -> Run:
    return Run(1, "", "", run_id, "", flow_cell_id, sample, experiment, called_by=model)


@lru_cache(16)
def _header_parts(header: str) -> tuple[dict[str, dict[str, str]], list[str]]:
    """The read groups' fields by id, and the other lines that are kept."""
    lines = header.splitlines()
    groups = (header_fields(line) for line in lines if line.startswith("@RG"))
    kept = [line for line in lines if line.startswith(("@PG", "@CO"))]
    return {fields.get("ID", ""): fields for fields in groups}, kept


@lru_cache(4096)
def _sam_origin(
    header: str, group_id: str, own_fields: tuple[str, ...], label: str, is_sorted_anew: bool
) -> tuple[Run, Barcode | None]:
    groups, kept = _header_parts(header)
    stated = header_fields("\t".join(["@RG", f"ID:{group_id}", *own_fields]))
    fields = groups.get(group_id, stated) if group_id else {}
    barcode = _barcode(label, "")
    if barcode and label == fields.get("al") != fields.get("SM", label):
        barcode = Barcode(fields["SM"], fields.get("bk", ""), alias=label)
    if is_sorted_anew and group_id:
        run_group = group_id.removesuffix(f"_{label}") if label else group_id
        fields = fields | {"ID": _BARCODE_IN_ID.sub("", run_group)}
        if "al" in fields or "bk" in fields:
            fields = {key: value for key, value in fields.items() if key not in _BARCODE_FIELDS}
    words = words_in(fields.get("DS", ""))
    run = run_from(
        1,
        {
            "protocol_run_id": words.get("runid", ""),
            "experiment_name": words.get("experiment_id", ""),
            "acquisition_start_time": words.get("acquisition_start_time", ""),
            "protocol_start_time": fields.get("DT", ""),
            "flow_cell_id": fields.get("PU", ""),
            "sample_id": fields.get("LB", ""),
            "system_name": fields.get("PM", ""),
        },
    )
    group = ["\t".join(["@RG", *map(":".join, fields.items())])] if fields else []
    called_by, sam_header = words.get("basecall_model", ""), "\n".join(kept + group)
    return replace(run, called_by=called_by, sam_header=sam_header), barcode
