"""The sequencing summary: a row for every record, whether written, filtered or failed."""

from porecall.reads import Record, State
from porecall.writers.entry import Entry
from porecall.writers.escaping import cell
from porecall.writers.header import Header

# Dorado's columns and then our own. NanoPlot tells columns by their order, not their names.
_COLUMNS = (
    "input_filename\tbatch_id\tparent_read_id\tread_id\trun_id\tchannel\tmux\tminknow_events"
    "\tstart_time\tduration\tpasses_filtering\ttemplate_start\tnum_events_template"
    "\ttemplate_duration\tsequence_length_template\tmean_qscore_template"
    "\tpore_type\texperiment_id\tsample_id\tend_reason\tstate\treason"
)
_BARCODE_COLUMNS = "\tbarcode_arrangement\tbarcode_kit\talias"
_ALIGNMENT_COLUMNS = (
    "\talignment_genome\talignment_genome_start\talignment_genome_end\talignment_strand_start"
    "\talignment_strand_end\talignment_direction\talignment_identity\talignment_mapping_quality"
)


class Summary:
    def __init__(self, header: Header) -> None:
        self._has_barcodes, self._is_aligned = header.has_barcodes, bool(header.contigs.lengths)

    def header(self) -> bytes:
        more = _BARCODE_COLUMNS * self._has_barcodes + _ALIGNMENT_COLUMNS * self._is_aligned
        return f"{_COLUMNS}{more}\n".encode()

    def row(self, entry: Entry, parent: str) -> bytes:
        """A record without a call has length 0, which NanoPlot and pycoQC both leave out."""
        read, record = entry.read, entry.record
        run, call = read.run, record.call
        samples = entry.end_sample - entry.first_sample if call else 0
        passes = "TRUE" if record.state is State.WRITTEN else "FALSE"
        return (
            f"{cell(read.file_name)}\t0\t{cell(parent)}\t{cell(entry.name)}"
            f"\t{cell(run.run_id)}\t{read.channel}\t{read.mux}\t{read.minknow_events}"
            f"\t{entry.start_s:.6f}\t{entry.duration_s:.6f}\t{passes}"
            f"\t{entry.start_s + entry.first_sample / entry.rate_hz:.6f}"
            f"\t{samples // call.model.stride if call else 0}\t{samples / entry.rate_hz:.6f}"
            f"\t{len(call.bases) if call else 0}\t{entry.mean_quality:.6f}"
            f"\t{cell(read.pore_type)}\t{cell(run.experiment_id)}\t{cell(run.sample_id)}"
            f"\t{cell(read.end_reason)}\t{record.state.value}\t{_or_dash(record.reason)}"
            f"{_barcode(record) if self._has_barcodes else ''}"
            f"{_alignment(record) if self._is_aligned else ''}\n"
        ).encode()


def _or_dash(text: str) -> str:
    return cell(text) if text else "-"


def _barcode(record: Record) -> str:
    if not (one := record.barcode):
        return "\t-\t-\t-"
    return f"\t{cell(one.name)}\t{_or_dash(one.kit)}\t{cell(one.shown_name)}"


def _alignment(record: Record) -> str:
    if not record.alignments:
        return "\t*\t-1\t-1\t-1\t-1\t*\t0\t0"
    one = record.alignments[0]
    return (
        f"\t{cell(one.contig)}\t{one.start}\t{one.end}\t{one.first_base}\t{one.end_base}"
        f"\t{'-' if one.is_reverse else '+'}\t{one.identity:.6f}\t{one.mapping_quality}"
    )
