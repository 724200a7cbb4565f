"""Teaches the one-pass reviser's judge which edits bring a call nearer to the truth."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray

from porecall.card import ModelCard
from porecall.errors import UsageError
from porecall.segments import SegmentCall
from porecall.wire import Fault
from porecall_models.config import Config
from porecall_models.dataset import Dataset
from porecall_models.networks import Network
from porecall_models.networks.one_pass import OnePass
from porecall_models.revising.pairs import Pair
from porecall_server.arrays import Codes, Floats
from porecall_server.base_codes import encode
from porecall_server.model_file import ModelFile
from porecall_server.revising.evidence import Evidence, call_witness, testimony
from porecall_server.revising.paths import FLAT, sweep
from porecall_server.revising.placing import tabulate
from porecall_server.tasks import open_cpu_network
from porecall_server.tasks.revise import MISFIT, OnePassTask

#: The truth is a witness that errs this seldom, so its log ratios count errors.
_TRUTH_ERROR = 1e-3
#: The judge learns to expect the paths that are left if each error costs this much log weight.
_ERROR_COST = 4.0
_BATCH_PIECES = 16

#: Maps signals on the levels' scale, longest first, to their scores.
Scorer = Callable[[Sequence[Floats]], list[Floats]]


@dataclass(frozen=True, eq=False)
class _Lesson:
    backbone: Codes
    edits: NDArray[np.int32]
    features: NDArray[np.float16]
    #: The cost of the errors that each edit mends, which is below zero if it makes some.
    rewards: Floats
    #: The logarithm of the weight of all paths, by those alone.
    most_reward: float


def _torch_scores(network: OnePass, stride: int, signals: Sequence[Floats]) -> list[Floats]:
    # A shorter piece is padded with itself. Flat padding would upset the backward LSTMs.
    padded = np.concatenate([np.resize(signal, signals[0].shape) for signal in signals])
    with torch.no_grad():
        scores = network(torch.from_numpy(padded)).numpy()
    return [scores[: signal.size // stride, at, None] for at, signal in enumerate(signals)]


def stand_in_scorer(model: ModelFile, card: ModelCard, dataset: Dataset) -> Scorer:
    def score(signals: Sequence[Floats]) -> list[Floats]:
        shapes = ((one.stride, one.decoding.scores_per_step) for one in (card, model.card))
        if len(set(shapes)) > 1:
            raise UsageError("--stand-in must have the stride and state_len of --init")
        inputs = ({"signal": signal * gain + offset} for signal in signals)
        return [outputs["scores"] for outputs in network(inputs)]

    network = open_cpu_network(model)
    gain, offset = dataset.usual_scaling()
    return score


class EditLessons:
    def __init__(
        self,
        network: OnePass,
        config: Config,
        card: ModelCard,
        training: Sequence[Pair],
        validation: Sequence[Pair],
        stand_in: Scorer | None,
    ) -> None:
        self._training, self._card, self._pore = config.training, card, tabulate(network.pore.run)
        self._caution, self._prior = config.model.caution, network.prior
        own = partial(_torch_scores, network, card.stride)
        found = zip(training, self._gather(stand_in or own, training), strict=True)
        self._lessons = [_lesson(pair, one) for pair, one in found if one and len(one.edits)]
        if not self._lessons:
            raise UsageError("none of the calls fits its signal")
        self._validation = list(zip(validation, self._gather(own, validation), strict=True))
        self.examples = len(self._lessons)

    def _gather(self, score: Scorer, pairs: Sequence[Pair]) -> list[Evidence | None]:
        """Pairs that lead with the same call of the same piece share the network's scores."""
        task = OnePassTask(self._card, self._pore, lambda features: features, FLAT)
        found: list[Evidence | None] = [None] * len(pairs)
        pieces = []
        for _, group in groupby(enumerate(pairs), lambda entry: entry[1].stretch.segment):
            places = [place for place, _ in group]
            if not isinstance(prepared := task.prepare(pairs[places[0]].stretch), Fault):
                pieces.append((task.inputs(prepared)["signal"], places))
        pieces.sort(key=lambda piece: -piece[0].size)
        for first in range(0, len(pieces), _BATCH_PIECES):
            signals, sharing = zip(*pieces[first : first + _BATCH_PIECES], strict=True)
            for scores, places in zip(score(signals), sharing, strict=True):
                for place in places:
                    found[place] = task.evidence(pairs[place].stretch, {"scores": scores.copy()})
        return found

    def loss(self, network: Network, step: int) -> tuple[torch.Tensor, float, torch.Tensor]:
        """-log of the expected exp(cost · gain) over paths, which is 0 for the best path alone."""
        assert isinstance(network, OnePass)
        random = np.random.default_rng([self._training.seed, step])
        picks = random.integers(len(self._lessons), size=self._training.batch_chunks)
        batch = [self._lessons[index] for index in picks]
        features = torch.from_numpy(np.concatenate([lesson.features for lesson in batch]))
        log_odds = network.judge(features.to(network.judge.last.weight))[:, 0]
        judged = log_odds.detach().double().cpu().numpy()
        ends = np.cumsum([len(lesson.edits) for lesson in batch])
        loss, gradients = 0.0, []
        for lesson, odds in zip(batch, np.split(judged, ends[:-1]), strict=True):
            weigh = partial(sweep, self._prior, lesson.backbone, lesson.edits.astype(np.int64))
            (expected, total, _), (wanted, rewarded, _) = weigh(odds), weigh(odds + lesson.rewards)
            loss += total - rewarded + lesson.most_reward
            gradients.append(expected - wanted)
        bases = sum(len(lesson.backbone) for lesson in batch)
        gradient = torch.from_numpy(np.concatenate(gradients) / bases)
        return log_odds, loss / bases, gradient.to(log_odds)

    def revise_validation(self, network: Network) -> list[SegmentCall | Fault]:
        assert isinstance(network, OnePass)
        judge = network.cautious_judge(self._caution).run
        task = OnePassTask(self._card, self._pore, judge, self._prior)
        return [
            task.verdict(pair.stretch, one) if one else MISFIT for pair, one in self._validation
        ]


def _lesson(pair: Pair, evidence: Evidence) -> _Lesson:
    truth = encode(pair.truth.bases)
    errors = np.full(len(truth), _TRUTH_ERROR, np.float32)
    witness = call_witness(truth, errors, pair.truth.starts, evidence.bounds)
    gains = testimony(witness, evidence.backbone, evidence.edits) / -math.log(_TRUTH_ERROR / 3)
    backbone, edits, rewards = evidence.backbone, evidence.edits, _ERROR_COST * np.rint(gains)
    most = sweep(FLAT, backbone, edits, rewards.astype(np.float64))[1]
    features = evidence.features.astype(np.float16)
    return _Lesson(backbone, edits.astype(np.int32), features, rewards, most)
