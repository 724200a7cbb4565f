"""Calls and references, as people save them."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planted_errors import on_either_strand, write_fasta, write_fastq
from porecall.errors import UsageError
from porecall.readers.sequence_files import Entry, read_entries, read_reference
from porecall_models.simulate.reads import random_genome
from tools import run_tool


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    reads=st.lists(st.lists(st.tuples(st.sampled_from("ACGTN"), st.integers(0, 93))), min_size=1),
    fastq=st.booleans(),
    width=st.integers(1, 30),
    ending=st.sampled_from(["\n", "\r\n", "\r", " \n", "\n\n"]),
    case=st.sampled_from([str.upper, str.lower]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    pack=st.sampled_from([bytes, gzip.compress, bytes.rstrip]),
)
def test_the_way_a_file_is_saved_changes_nothing(
    tmp_path_factory, reads, fastq, width, ending, case, encoding, pack
):
    def wrapped(text):
        return [text[at : at + width] for at in range(0, len(text), width)]

    lines, expected = [], []
    for number, read in enumerate(reads):
        bases, phreds = "".join(base for base, _ in read), bytes(phred for _, phred in read)
        lines += [f"{'@' if fastq else '>'}é{number}\tnote", *wrapped(case(bases))]
        lines += ["+", *wrapped("".join(chr(33 + phred) for phred in phreds))] if fastq else []
        expected.append(Entry(f"é{number}", bases, phreds if fastq else None))
    path = tmp_path_factory.getbasetemp() / "saved"
    path.write_bytes(pack((ending.join(lines) + ending).encode(encoding)))
    assert list(read_entries(path)) == expected


@pytest.fixture
def aligned(tmp_path):
    genome = random_genome(9000)["simulated"]
    reads = on_either_strand(
        [genome[:900], genome[:2000] + genome[8000:], "ACGT" * 9, genome[:500]]
    )
    qualities = [[at % 40 for at in range(len(bases))] for bases in reads]
    fastq = write_fastq(tmp_path / "calls.fq", reads, qualities)
    reference = write_fasta(tmp_path / "reference.fa", [genome, genome[:1000]])
    sam = tmp_path / "calls.sam"
    run_tool("minimap2", "-ax", "map-ont", "-o", sam, reference, fastq)
    return fastq, sam


@pytest.mark.parametrize("options", [["-h"], [], ["-b"]], ids=["SAM", "headless SAM", "BAM"])
def test_aligned_files_give_each_read_once_as_sequenced(tmp_path, aligned, options):
    fastq, sam = aligned
    assert int(run_tool("samtools", "view", "-c", sam).stdout) > 4
    run_tool("samtools", "view", *options, "-o", tmp_path / "saved", sam)
    assert list(read_entries(tmp_path / "saved")) == list(read_entries(fastq))


@pytest.mark.parametrize("lost", [28, 200], ids=["the end marker", "part of a block"])
def test_a_bam_that_is_cut_short_is_refused(tmp_path, aligned, lost):
    bam = tmp_path / "calls.bam"
    run_tool("samtools", "view", "-b", "-o", bam, aligned[1])
    bam.write_bytes(bam.read_bytes()[:-lost])
    with pytest.raises(UsageError, match=r"calls\.bam.*(truncated|cut short)"):
        list(read_entries(bam))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"@a\nACGT\n", "cut short in 'a'"),
        (b"@a\nACGT\n+\n!!", "4 bases but 2 qualities"),
        (b"@a\nACGT\n+\n!!!!\nACGT\n", "expected a FASTQ record"),
        (b"@a\nACGT\n+\n!\x07!!\n", "not a quality"),
        (b">a\nMEEPQ\n", "'E', which is not a base"),
        (b"@HD\tVN:1.6\na\t4\t*\n", "SAM record of 'a'"),
        (b"read_id,length\na,4\n", "not FASTA, FASTQ, SAM or BAM"),
        (b"\x8bPOD\r\n\x1a\n\0\0", "not FASTA, FASTQ, SAM or BAM"),
        (gzip.compress(b">a\nACGT\n", mtime=0)[:-6], "cut short or damaged"),
    ],
)
def test_a_malformed_file_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(UsageError, match=f"bad: .*{cause}"):
        list(read_entries(tmp_path / "bad"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no sequence"),
        (">a\n>b\n", "holds no sequence"),
        (">a\nACGT\n>a\nACGT\n", "two contigs are named 'a'"),
        ("@a\nACGT\n+\n!!!!\n", "must be FASTA"),
    ],
)
def test_an_unusable_reference_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "bad").write_text(content)
    with pytest.raises(UsageError, match=cause):
        list(read_reference(tmp_path / "bad"))
