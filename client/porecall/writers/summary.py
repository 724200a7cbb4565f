"""The sequencing summary: a row for every record, whether written, filtered or failed."""

from porecall.reads import State
from porecall.writers import escaping
from porecall.writers.entry import Entry

# Dorado's columns and then our own. NanoPlot tells columns by their order, not their names.
HEADER = (
    b"input_filename\tbatch_id\tparent_read_id\tread_id\trun_id\tchannel\tmux\tminknow_events"
    b"\tstart_time\tduration\tpasses_filtering\ttemplate_start\tnum_events_template"
    b"\ttemplate_duration\tsequence_length_template\tmean_qscore_template"
    b"\tpore_type\texperiment_id\tsample_id\tend_reason\tstate\treason\n"
)


def row(entry: Entry) -> bytes:
    """A record without a call has length 0, which NanoPlot and pycoQC both leave out."""
    read, record, cell = entry.read, entry.record, escaping.cell
    run, call = read.run, record.call
    samples = entry.end_sample - entry.first_sample if call else 0
    passes = "TRUE" if record.state is State.WRITTEN else "FALSE"
    return (
        f"{cell(read.file_name)}\t0\t{cell(entry.parent)}\t{cell(entry.name)}\t{cell(run.run_id)}"
        f"\t{read.channel}\t{read.mux}\t{read.minknow_events}"
        f"\t{entry.start_s:.6f}\t{entry.duration_s:.6f}\t{passes}"
        f"\t{entry.start_s + entry.first_sample / run.sample_rate_hz:.6f}"
        f"\t{samples // call.model.stride if call else 0}\t{samples / run.sample_rate_hz:.6f}"
        f"\t{len(call.bases) if call else 0}\t{entry.mean_quality:.6f}"
        f"\t{cell(read.pore_type)}\t{cell(run.experiment_id)}\t{cell(run.sample_id)}"
        f"\t{cell(read.end_reason)}\t{record.state.value}"
        f"\t{cell(record.reason) if record.reason else '-'}\n"
    ).encode()
