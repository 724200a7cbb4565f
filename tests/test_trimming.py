"""Adapters, primers, mux changes and concatemers, on made-up calls."""

import uuid
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from libraries import LEADER, TRAILER, called, miscall, pooled_library, random_bases
from outcomes import uncalled
from porecall.readers.sequence_files import reverse_complement
from porecall.reads import State
from porecall.steps.barcodes import Barcoder
from porecall.steps.splitting import split
from porecall.steps.trimming import NOTHING_LEFT, Trimmer

INSERT, OTHER = (random_bases(np.random.default_rng(seed), 400) for seed in (1, 2))
MU = "GTTTTCGCATTTATCGTGAAACGCTTTCGCGTTTTTCGTGCGCCGCTTCA"
SSP, VNP = "TTTCTGTTGGTGCTGATATTGC", "ACTTGCCTGTCGCTCTATCTTC"
PCS_TAIL = "AGAGGAGAGTCCGCCGCCCGCAAGTTTT"
trim = Trimmer(None, True, None)


def bases_of(outcomes):
    return [call.bases for outcome in outcomes for call in outcome.calls]


@pytest.mark.parametrize(
    ("kit", "front", "rear"),
    [
        ("SQK-LSK114", LEADER, TRAILER),
        ("sqk-lsk109", "AATGTACTTCGTTCAGTTACGTATTGCT", "AGCAATACGTAACTGAACGAAGT"),
        ("SQK-LSK109", "GCTTCGTTCGGTTACGTATTGCT", "AGCAATAC"),
        ("SQK-LSK114", "", ""),
        ("SQK-RAD114", LEADER[:-9] + "GAACCGGA" + MU, ""),
        ("", LEADER[:-9] + "GAACCGGA" + MU, ""),
        ("SQK-DCS109", LEADER + SSP + "TGGG", reverse_complement(VNP) + TRAILER),
        ("SQK-PCS114", LEADER + VNP + PCS_TAIL, reverse_complement(SSP + "TTT")),
    ],
)
def test_trimming_leaves_just_the_molecule_and_its_signal(kit, front, rear):
    (call,) = trim([called(front + INSERT + rear, kit)])[0].calls
    assert call.bases == INSERT
    assert (call.first_sample, call.end_sample) == (10 + 10 * len(front), 4010 + 10 * len(front))


def test_a_primer_is_kept_in_a_kit_that_has_none():
    assert bases_of(trim([called(LEADER + MU + INSERT, "SQK-NBD114-24")])) == [MU + INSERT]


def test_miscalled_adapters_go_and_sequence_without_one_stays():
    rng = np.random.default_rng(0)
    inserts = [random_bases(rng, 200) for _ in range(1000)]
    bare = bases_of(trim([called(each, kit="") for each in inserts]))
    assert sum(map(str.__ne__, bare, inserts)) <= 6
    cut = bases_of(trim([called(miscall(rng, LEADER, 0.1) + each) for each in inserts]))
    assert sum(abs(len(each) - 200) <= 2 for each in cut) >= 960


def test_a_read_of_adapters_alone_is_filtered():
    ((record,),) = (outcome.records for outcome in trim([called(LEADER + TRAILER)]))
    assert (record.state, record.reason) == (State.FILTERED, NOTHING_LEFT)


def joined(adapter, spike_samples=0, spike_pa=200, kit="SQK-LSK114"):
    """Two molecules. The second starts at base 444, where the pore may be open."""
    first = LEADER + INSERT + TRAILER
    outcome = called(first + "ATGTTCCTG" + adapter + OTHER, kit)
    if spike_samples:
        outcome.calls[0].qualities[444:450] = 4
        outcome.read.signal[4450 : 4450 + spike_samples] = 4 * spike_pa
    return outcome


ADAPTER = "TACTTCGTTCAGTTACGTATTGCT"
FOUR_WRONG, SIX_WRONG = "TGCTACGTTCAGTTACATATCGCT", "TGCAACGTTCAGTTGCATATCGCT"


@pytest.mark.parametrize(
    ("outcome", "children"),
    [
        (joined(ADAPTER), 2),
        (joined("", 5), 1),
        (joined(FOUR_WRONG), 1),
        (joined(FOUR_WRONG, 1), 2),
        (joined(SIX_WRONG, 1), 1),
        (joined(SIX_WRONG, 5, spike_pa=150), 1),
        (joined(SIX_WRONG, 5), 2),
        (joined(ADAPTER[:14] + "GCGCCAGCCACCGATAAACC" + MU, kit="SQK-RAD114"), 2),
        (joined(MU, 5, kit="SQK-RAD114"), 1),
    ],
)
def test_a_poorer_inner_adapter_needs_a_clearer_signal(outcome, children):
    assert len(split([outcome])[0].records) == children


def test_children_share_out_the_bases_and_the_signal_and_keep_their_ids():
    parent = joined(ADAPTER, 5)
    (outcome,) = split([parent])
    assert "".join(bases_of([outcome])) == parent.calls[0].bases
    assert [record.offset_samples for record in outcome.records] == [10, 4450]
    assert [call.end_sample for call in outcome.calls] == [4450, len(parent.read.signal)]
    ids = [record.read_id for record in outcome.records]
    assert ids == [record.read_id for record in split([parent])[0].records]
    assert len({uuid.UUID(each) for each in [*ids, parent.read.read_id]}) == 3
    assert bases_of(trim([outcome])) == [INSERT, OTHER]


@pytest.mark.parametrize(
    ("end_reason", "poor", "kept"),
    [
        ("mux_change", 60, 340),
        ("unblock_mux_change", 60, 340),
        ("signal_positive", 60, 400),
        ("mux_change", 0, 400),
        ("mux_change", 3, 400),
        ("mux_change", 350, 400),
    ],
)
def test_a_poor_end_is_cut_only_after_a_mux_change(end_reason, poor, kept):
    outcome = called(INSERT, qualities=[20] * (400 - poor) + [3] * poor, end_reason=end_reason)
    assert bases_of(split([outcome])) == [INSERT[:kept]]


def test_a_call_with_no_signal_is_trimmed_but_not_split():
    outcome = joined(ADAPTER)
    call = replace(outcome.calls[0], starts=np.empty(0, np.int64))
    outcome = replace(outcome, records=(replace(outcome.records[0], call=call),))
    assert bases_of(trim(split([outcome]))) == [call.bases[len(LEADER) :]]


PIECES = [LEADER, TRAILER, ADAPTER, MU, INSERT, "N" * 30, "A", "é"]
PIECES += [bases for _, bases in pooled_library("SQK-NBD114-24", 4, 150, 0.1)]
demultiplex = Trimmer(Barcoder("SQK-NBD114-24", None, False, None), True, None)


@settings(max_examples=60)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=5).map("".join), max_size=5))
def test_any_batch_gives_what_its_reads_give_alone(sequences):
    def results(outcomes):
        return [
            [(r.read_id, r.state, r.barcode, r.call and r.call.bases) for r in outcome.records]
            for outcome in demultiplex(split(outcomes))
        ]

    outcomes = [uncalled(State.FAILED, "damaged"), *(called(each, kit="") for each in sequences)]
    assert results(outcomes) == [results([outcome])[0] for outcome in outcomes]
    for outcome in demultiplex(split(outcomes)):
        assert all(call.moves.sum() == len(call.bases) for call in outcome.calls)
