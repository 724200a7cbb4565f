"""Measures how far revising hides true frameshifts, on simulated reads of real genes."""

import argparse
from collections import defaultdict
from pathlib import Path

import edlib
import numpy as np

import porecall
from porecall.readers.sequence_files import read_reference, reverse_complement
from porecall_models.simulate.reads import simulate_reads

EVERY_BASES, FLANK_BASES = 400, 12
RAW = porecall.Steps(trim=False, split=False)


def planted(genome, random):
    """Add or drop one base at intervals. Give the result, and each site with what was there."""
    changed, sites = "", {}
    for first in range(0, len(genome) - EVERY_BASES + 1, EVERY_BASES):
        part, middle = genome[first : first + EVERY_BASES], EVERY_BASES // 2
        new = part[:middle] + random.choice(["", part[middle] + random.choice([*"ACGT"])])
        new += part[middle + 1 :]
        window = slice(middle - FLANK_BASES, FLANK_BASES - middle)
        sites[len(changed) + middle] = new[window], part[window]
        changed += new
    return changed, sites


def votes(reads, calls, sites):
    """For each site, whether each call is nearer to the frameshift (1) or to the gene (-1)."""
    found = defaultdict(list)
    for read, call in zip(reads, calls, strict=True):
        bases = reverse_complement(call) if read.reverse else call
        for at in (at for at in sites if read.start + 100 < at < read.end - 100):
            guess = (at - read.start) * len(bases) // len(read.bases)
            near = bases[max(guess - 150, 0) : guess + 150]
            new, old = (edlib.align(one, near, "HW")["editDistance"] for one in sites[at])
            found[at].append(np.sign(old - new))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("genome", type=Path, help="a bacterium's FASTA file")
    parser.add_argument("--bases", type=int, default=60_000)
    parser.add_argument("--depth", type=int, default=20)
    parser.add_argument("--revisers", nargs="+", default=["default"])
    arguments = parser.parse_args()
    genome = next(iter(read_reference(arguments.genome))).bases[: arguments.bases].upper()
    genome, sites = planted(genome, np.random.default_rng(0))
    count = arguments.depth * len(genome) // 3000
    reads = list(simulate_reads({"planted": genome}, count, mean_bases=3000))
    with porecall.Basecaller() as caller:
        for name in None, *arguments.revisers:
            revise = name and porecall.Revise(reviser=name)
            outcomes = caller.call([one.read for one in reads], revise, RAW)
            calls = ["".join(call.bases for call in one.calls) for one in outcomes]
            found = votes(reads, calls, sites)
            kept = np.concatenate(list(found.values())) > 0
            won = sum(sum(one) > 0 for one in found.values())
            print(
                f"{name or 'Unrevised'}: {kept.mean():.1%} of {len(kept):,} calls show the "
                f"frameshift, and they outvote the rest at {won} of {len(found)} sites"
            )


if __name__ == "__main__":
    main()
