"""The compiled losses against slow, obvious versions that PyTorch differentiates."""

import numpy as np
import pytest
import torch

from porecall_models.batches import MARGIN_BASES, Batch
from porecall_models.config import STAY_SCORE, with_settings
from porecall_models.losses import CTC_END_LAG, END_LAG, END_LEAD, REACH, loss_and_gradient

NEVER = -1e9


def card_of(**network):
    return with_settings({"network": network}, []).card("any", 4000)


def random_batch(seed, samples, move_chance):
    random = np.random.default_rng(seed)
    moves = random.random((3, samples)) < move_chance
    moves[:, 0] = False
    positions = (MARGIN_BASES + moves.cumsum(axis=1)).astype(np.int32)
    bases = random.integers(4, size=(3, samples + 2 * MARGIN_BASES), dtype=np.uint8)
    return Batch(np.zeros((3, samples), np.float32), bases, positions)


def within(index, position, before, after):
    return torch.where((index >= position - before) & (index <= position + after), 0.0, NEVER)


def slow_crf(scores, bases, positions, state_len):
    states = 4**state_len
    sources = torch.tensor([[p * states // 4 + s // 4 for p in range(4)] for s in range(states)])
    every = torch.zeros(states, dtype=torch.float64)
    padded = [0] * state_len + bases.tolist()
    moves = [
        4 * int("".join(map(str, padded[at + 1 : at + 1 + state_len])), 4) + padded[at]
        for at in range(len(bases))
    ]
    index = torch.arange(len(bases))
    label = within(index, positions[0], END_LAG, END_LEAD).double()
    for row, position in zip(scores, positions, strict=True):
        moved = (every[sources] + row.reshape(states, 4)).logsumexp(1)
        every = torch.logaddexp(every + STAY_SCORE, moved)
        label = torch.logaddexp(label + STAY_SCORE, label.roll(1) + row[moves])
        label = label + within(index, position, REACH, REACH - 1)
    label = label + within(index, positions[-1], END_LAG, END_LEAD)
    return every.logsumexp(0) - label.logsumexp(0)


def slow_ctc(logits, bases, positions):
    bases = torch.tensor(bases.tolist())
    index = torch.arange(len(bases))
    base = blank = within(index, positions[0], CTC_END_LAG, END_LEAD).double()
    differs = torch.where(bases != bases.roll(1), 0.0, NEVER)
    for row, position in zip(logits.log_softmax(1), positions, strict=True):
        band = within(index, position, REACH, REACH - 1)
        entered = torch.stack([base, blank.roll(1), base.roll(1) + differs]).logsumexp(0)
        base, blank = entered + row[bases + 1] + band, torch.logaddexp(base, blank) + row[0] + band
    ending = within(index, positions[-1], CTC_END_LAG, END_LEAD)
    return -(torch.logaddexp(base, blank) + ending).logsumexp(0)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("network", "slow"),
    [
        ({"kind": "lstm_crf"}, lambda *given: slow_crf(*given, 3)),
        ({"kind": "lstm_crf", "state_len": 4, "stride": 4}, lambda *given: slow_crf(*given, 4)),
        ({"kind": "causalcall"}, slow_ctc),
    ],
    ids=["crf", "crf of four bases", "ctc"],
)
def test_loss_and_gradient_agree_with_the_obvious_version(network, slow, seed):
    card, batch = card_of(**network), random_batch(seed, 400, 0.12)
    torch.manual_seed(seed)
    scores = 2 * torch.randn(400 // card.stride, 3, card.decoding.scores_per_step)
    loss, gradient = loss_and_gradient(scores, batch, card)

    exact = scores.double().requires_grad_()
    positions = batch.positions[:, card.stride // 2 :: card.stride]
    total = sum(slow(exact[:, row], batch.bases[row], positions[row]) for row in range(3))
    total = total / (positions[:, -1] - positions[:, 0] + 1).sum()
    total.backward()
    assert loss == pytest.approx(total.item(), rel=1e-4)
    assert (gradient - exact.grad).abs().max() < 1e-3 * exact.grad.abs().max()


def test_a_taught_gradient_aims_at_the_teachers_paths_and_the_labels_by_their_shares():
    card, batch = card_of(kind="lstm_crf"), random_batch(0, 400, 0.12)
    torch.manual_seed(0)
    scores, taught = 2 * torch.randn(2, 80, 3, 256)
    (loss, own), (_, teachers) = (loss_and_gradient(one, batch, card) for one in (scores, taught))
    assert loss_and_gradient(scores, batch, card, scores, 0.0)[1].abs().max() < 1e-8
    same_loss, mixed = loss_and_gradient(scores, batch, card, taught, 0.25)
    purely = loss_and_gradient(scores, batch, card, taught, 0.0)[1]
    assert same_loss == loss
    torch.testing.assert_close(mixed, 0.25 * own + 0.75 * purely)
    # No label has the move from AAAA to itself here, so its gradient is its posterior.
    unspelt = [row for row in range(3) if "\0" * 4 not in batch.bases[row, :90].tobytes().decode()]
    assert unspelt
    torch.testing.assert_close(purely[:, unspelt, 0], (own - teachers)[:, unspelt, 0])


def test_a_chunk_with_more_bases_than_steps_teaches_nothing_and_spoils_nothing():
    card, batch = card_of(kind="lstm_crf"), random_batch(0, 400, 0.1)
    batch.positions[1] = MARGIN_BASES + np.arange(400) // 2
    loss, gradient = loss_and_gradient(torch.zeros(80, 3, 256), batch, card)
    assert 0 < loss < np.inf
    assert gradient.isfinite().all()
    assert gradient.abs().sum((0, 2)).gt(0).tolist() == [True, False, True]
