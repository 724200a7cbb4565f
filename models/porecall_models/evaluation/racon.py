"""Polishes a draft sequence with Racon."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from porecall.errors import PorecallError, UsageError
from porecall.readers.sequence_files import Entry, read_entries
from porecall_models.evaluation.mapping import Mapper

#: By default Racon drops stretches under Q10, which would punish a caller for modest qualities.
_OPTIONS = ("--include-unpolished", "--quality-threshold=-1")
_PHRED_LETTERS = bytes(min(value, 93) + 33 for value in range(256))


def find_racon() -> str:
    if racon := shutil.which("racon"):
        return racon
    raise UsageError("a consensus needs racon on the PATH; install it with apt, conda or brew")


def polish(racon: str, draft: str, reads: Sequence[Entry], rounds: int, scratch: Path) -> str:
    """The reads' names must differ. Rounds end early once one changes nothing."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        reads_path = _write_reads(folder, reads)
        overlaps, target, polished = (folder / n for n in ("in.paf", "in.fasta", "out.fasta"))
        for _ in range(rounds):
            if not overlaps.write_text(_overlaps(draft, reads)):
                break
            target.write_text(f">draft\n{draft}\n")
            with polished.open("wb") as output:
                command = [racon, *_OPTIONS, str(reads_path), str(overlaps), str(target)]
                done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, check=False)
            if done.returncode or not polished.stat().st_size:
                lines = done.stderr.decode(errors="replace").strip().splitlines() or ["no message"]
                raise PorecallError(f"racon failed with status {done.returncode}: {lines[-1]}")
            before, draft = draft, next(read_entries(polished)).bases
            if draft == before:
                break
    return draft


def _write_reads(folder: Path, reads: Sequence[Entry]) -> Path:
    if not all(read.qualities for read in reads):
        path = folder / "reads.fasta"
        path.write_text("".join(f">{read.name}\n{read.bases}\n" for read in reads))
        return path
    path = folder / "reads.fastq"
    with path.open("w") as file:
        for read in reads:
            letters = (read.qualities or b"").translate(_PHRED_LETTERS).decode()
            file.write(f"@{read.name}\n{read.bases}\n+\n{letters}\n")
    return path


def _overlaps(draft: str, reads: Sequence[Entry]) -> str:
    """PAF lines. Racon refuses a file in which no two spans are within 30% of one length."""
    mapper, lines = Mapper.of_sequence(draft), []
    for read in reads:
        for hit in mapper.align(read.bases)[:1]:
            spans = (hit.query_end - hit.query_start, hit.end - hit.start)
            if min(spans) > 0.71 * max(spans):
                query = (read.name, len(read.bases), hit.query_start, hit.query_end)
                target = ("-" if hit.reverse else "+", "draft", len(draft), hit.start, hit.end)
                lines.append("\t".join(map(str, (*query, *target, hit.matches, hit.length, 60))))
    return "".join(f"{line}\n" for line in lines)
