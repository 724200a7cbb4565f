from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from outcomes import CARD
from porecall.card import MedianScaling, PicoampScaling, QuantileScaling
from porecall.reads import State
from porecall.scaling import find_scaling, stall_samples
from porecall.segments import SegmentCall, Uncallable, cut, prepare, stitch
from signal_files import noise_reads


@given(st.integers(1, 5000), st.integers(1, 300), st.integers(0, 100))
def test_segments_are_the_fewest_of_equal_length_that_cover_a_read(steps, advance, overlap):
    spans = cut(steps, advance + overlap, overlap)
    lengths = [end - start for start, end in spans]
    assert (spans[0][0], spans[-1][1]) == (0, steps)
    assert all(a[1] - b[0] == overlap for a, b in pairwise(spans))
    assert max(lengths) <= min(advance + overlap, min(lengths) + 1)
    assert len(spans) == 1 or (len(spans) - 1) * advance + overlap < steps


@given(st.integers(400, 20_000), st.sampled_from([0, 5, 100, 995]))
def test_stitching_segments_of_one_call_gives_that_call_back(samples, overlap):
    (read,) = noise_reads([samples])
    prepared = prepare(read, msgspec.structs.replace(CARD, overlap_samples=overlap))
    rng = np.random.default_rng(samples)
    letters = rng.choice(np.frombuffer(b"\0\0\0\0ACGT", np.uint8), prepared.spans[-1][1])
    parts = [letters[start:end] for start, end in prepared.spans]
    calls = [SegmentCall(p[p > 0].tobytes(), p[p > 0].tobytes(), (p > 0).tobytes()) for p in parts]
    call = stitch(prepared, calls)
    assert call.bases.encode() == call.qualities.tobytes() == letters[letters > 0].tobytes()
    assert np.array_equal(call.moves, letters > 0)


def test_an_answer_that_does_not_fit_fails_its_read():
    prepared = prepare(noise_reads([510])[0], CARD)
    for call in SegmentCall(b"ACGTAC", b"5" * 6, b"\1" * 6), SegmentCall(b"AC", b"55", b"\1" * 100):
        with pytest.raises(Uncallable, match="does not fit"):
            stitch(prepared, [call])


@given(st.integers(25, 70_000))
def test_scaling_agrees_with_sorting(half):
    (read,) = noise_reads([2 * half + 1], seed=half)
    median = np.median(read.signal)
    deviation = 1.4826 * np.median(np.abs(read.signal - median))
    assert find_scaling(read, MedianScaling()) == pytest.approx((median, deviation))
    low, high = np.quantile(read.signal, [0.2, 0.9], method="lower").astype(float)
    expected = 0.51 * (low + high), 0.53 * (high - low)
    assert find_scaling(read, QuantileScaling()) == pytest.approx(expected)


@pytest.mark.parametrize(("open_pore_pa", "drift_pa"), [(np.nan, 0), (207.61, 10)])
def test_picoamp_scaling_follows_the_open_pore_level(open_pore_pa, drift_pa):
    read = replace(noise_reads([100])[0], open_pore_pa=open_pore_pa)
    shift, scale = find_scaling(read, PicoampScaling(90, 20))
    current_pa = (read.signal + read.pa_offset) * read.pa_scale
    assert (read.signal - shift) / scale == pytest.approx((current_pa - 90 - drift_pa) / 20)


def test_the_stall_ends_with_an_early_peak():
    signal = np.zeros(5000, np.int16)
    assert stall_samples(signal, 0, 10, MedianScaling()) == 10
    signal[200:300] = 50
    assert stall_samples(signal, 0, 10, MedianScaling()) == 330


@pytest.mark.parametrize(
    ("change", "state", "reason"),
    [
        ({"signal": np.zeros(0, np.int16)}, State.FILTERED, "too short"),
        ({"signal": np.arange(55, dtype=np.int16)}, State.FILTERED, "too short"),
        ({"signal": np.full(900, 7, np.int16)}, State.FILTERED, "flat"),
        ({"signal": np.arange(900.0)}, State.FAILED, "int16"),
        ({"pa_scale": 0.0}, State.FAILED, "calibration"),
        ({"pa_offset": np.nan}, State.FAILED, "calibration"),
        ({"fault": "damaged"}, State.FAILED, "damaged"),
    ],
)
def test_an_uncallable_read_has_a_state_and_a_reason(change, state, reason):
    with pytest.raises(Uncallable, match=reason) as caught:
        prepare(replace(noise_reads([900])[0], **change), CARD)
    assert caught.value.state is state
