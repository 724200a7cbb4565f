"""The bit-vector search, against a slow and obvious one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from libraries import random_bases
from porecall.steps.matching import Match, Rows, allowed_edits, encode, encode_ends, find_inside


def slow_search(pattern, text):
    above = [0] * (len(text) + 1)
    for row, wanted in enumerate(pattern, 1):
        here = [row]
        for column, letter in enumerate(text):
            differs = letter not in ("ACGT" if wanted == "N" else wanted)
            here.append(min(above[column] + differs, above[column + 1] + 1, here[-1] + 1))
        above = here
    best = min(above[1:])
    return best, above.index(best, 1)


@given(st.data(), st.integers(1, 70), st.text("ACGTN", max_size=70))
def test_each_row_gets_the_best_match_of_its_own_pattern(data, width, shared):
    texts = data.draw(st.lists(st.text("ACGTN", min_size=width, max_size=width), max_size=4))
    owns = [data.draw(st.text("ACGT", min_size=3, max_size=3)) for _ in texts]
    rows = Rows(encode("".join(texts)).reshape(-1, width))
    edits, ends = rows.search(shared, encode("".join(owns)).reshape(-1, 3))
    expected = [slow_search(shared + own, text) for own, text in zip(owns, texts, strict=True)]
    assert list(zip(edits, ends, strict=True)) == expected


@pytest.mark.parametrize(("length", "columns"), [(10, 16), (24, 80), (50, 175)])
def test_the_allowed_edits_are_rare_by_chance_and_no_stricter_than_they_need_be(length, columns):
    rng = np.random.default_rng(0)
    rows = Rows(rng.integers(0, 4, (10_000, columns), np.uint8))
    edits, _ = rows.search(random_bases(rng, length))
    allowed = allowed_edits(length, columns - length + 1)
    assert np.mean(edits <= allowed) < 0.002 < np.mean(edits <= allowed + 3)


def test_a_rear_end_is_read_as_the_start_of_the_other_strand():
    front, rear = encode_ends(["AACGN"])[:, 0, :6].tolist()
    assert (front, rear) == ([0, 0, 1, 2, 4, 4], [4, 1, 2, 3, 3, 4])


def test_inner_matches_are_found_once_each_and_never_across_two_sequences():
    rng = np.random.default_rng(0)
    pattern, filler = random_bases(rng, 24), random_bases(rng, 100)
    damaged = pattern[:5] + pattern[6:]
    sequences = [pattern + filler + damaged, "", filler + pattern[:12], pattern[12:] + filler]
    assert find_inside(sequences, pattern, 3) == [Match(0, 24, 0), Match(0, 147, 1)]
