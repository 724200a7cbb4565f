"""Calls with known errors, far enough apart that an aligner finds exactly those."""

from porecall.readers.sequence_files import reverse_complement

SPACING = 80


def edited(bases, edits):
    """`edits` maps a position to the text that replaces its base."""
    return "".join(edits.get(at, base) for at, base in enumerate(bases))


def other_base(*unlike):
    return next(base for base in "ACGT" if base not in unlike)


def plant(bases, rng, *, mismatches=0, insertions=0, deletions=0):
    """Choose edits of one base each, at places where no gap can slide."""
    places = [
        next(at for at in range(slot, slot + 30) if len(set(bases[at - 1 : at + 2])) == 3)
        for slot in range(100, len(bases) - 100, SPACING)
    ]
    chosen = iter(rng.permutation(places).tolist())
    edits = {}
    for _ in range(mismatches):
        at = next(chosen)
        edits[at] = other_base(bases[at])
    for _ in range(insertions):
        at = next(chosen)
        edits[at] = other_base(bases[at - 1], bases[at]) + bases[at]
    for _ in range(deletions):
        edits[next(chosen)] = ""
    return edits


def on_either_strand(reads):
    return [reverse_complement(bases) if at % 2 else bases for at, bases in enumerate(reads)]


def write_fasta(path, reads):
    named = reads if isinstance(reads, dict) else {f"read{at}": b for at, b in enumerate(reads)}
    path.write_text("".join(f">{name}\n{bases}\n" for name, bases in named.items()))
    return path


def write_fastq(path, reads, qualities=None):
    with path.open("w") as file:
        for at, bases in enumerate(reads):
            phreds = qualities[at] if qualities else [12] * len(bases)
            file.write(f"@read{at} note\n{bases}\n+\n{''.join(chr(33 + q) for q in phreds)}\n")
    return path
