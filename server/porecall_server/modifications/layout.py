"""Lays an excerpt's windows out as the rows of a network's inputs."""

from dataclasses import dataclass

import numpy as np

from porecall.card import Modifying
from porecall.modifications.sites import Places


@dataclass(frozen=True, eq=False)
class Layout:
    #: [rows, columns]: the excerpt's sample for each column of `signal`, and of `kmers`.
    samples: Places
    kmer_samples: Places
    #: The network's other inputs.
    places: dict[str, Places]


def lay_windows(starts: Places, window_samples: int, stride: int) -> Layout:
    """One row of all windows, with the step where each starts. They may reach beyond the excerpt.

    Convolutions without padding give the same for a sample in every window that has it at the same
    place in a stride. So windows that overlap in that way are laid over each other.
    """
    whole = window_samples + -window_samples % stride
    order = np.argsort(starts % stride, kind="stable")
    gaps = np.diff(starts[order])
    lengths = np.append(np.where((gaps % stride == 0) & (gaps < whole), gaps, whole), whole)
    columns = np.cumsum(lengths) - lengths
    samples = (np.repeat(starts[order] - columns, lengths) + np.arange(lengths.sum()))[None]
    steps = np.empty_like(starts)
    steps[order] = columns // stride
    return Layout(samples, samples, {"sites": steps})


def lay_chunks(
    starts: Places,
    first_sites: Places,
    site_samples: Places,
    excerpt_samples: int,
    modifying: Modifying,
    stride: int,
) -> Layout:
    """A row for each chunk, with each site's row and step. A chunk cut short repeats itself."""
    size, every = modifying.chunk_samples, modifying.kmer_samples
    samples = starts[:, None] + np.arange(size)
    kmer_samples = samples[:, every - 1 :: every].copy()
    origins = starts.copy()
    for row in np.flatnonzero(starts + size > excerpt_samples):
        origins[row] = excerpt_samples + 2 * size * (row + 1)
        held = excerpt_samples - starts[row]
        samples[row] = np.resize(samples[row, :held], size)
        kmer_samples[row] = np.resize(kmer_samples[row, : max(held // every, 1)], size // every)
    rows = np.repeat(np.arange(len(starts)), np.diff(first_sites, append=len(site_samples)))
    steps = (site_samples - starts[rows]) // stride
    return Layout(samples, kmer_samples, {"sites": np.stack([rows, steps], 1), "origins": origins})
