"""Sets a reviser's training up: its starting network, its pairs, and how it is validated."""

import copy
import hashlib
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from msgspec.structs import replace

from porecall.errors import UsageError
from porecall.segments import SegmentCall
from porecall.wire import Fault
from porecall_models.checkpoint import Checkpoint, read_checkpoint
from porecall_models.config import Config, LstmCrfConfig, OnePassConfig
from porecall_models.dataset import Dataset
from porecall_models.networks import Network, build_network
from porecall_models.networks.nanoreviser import NanoReviser
from porecall_models.networks.one_pass import OnePass
from porecall_models.revising.edit_lessons import EditLessons, stand_in_scorer
from porecall_models.revising.frame_fit import fit_frames
from porecall_models.revising.pairs import Pair, PairMaker, Sources
from porecall_models.revising.pore_fit import fit_pore
from porecall_models.revising.read_choice import choose_reads
from porecall_models.revising.window_lessons import WindowLessons
from porecall_models.validation import Comparison, Piece, compare_calls

log = logging.getLogger(__name__)

_VALIDATION_BASES = 200_000


class ReviserCourse:
    def __init__(
        self,
        network: OnePass | NanoReviser,
        lessons: EditLessons | WindowLessons,
        training: Sequence[Pair],
        validation: Sequence[Pair],
    ) -> None:
        self._network, self._lessons, self._validation = network, lessons, validation
        digest = hashlib.sha256()
        for pair in training:
            call = pair.stretch.call
            digest.update(call.bases + call.qualities + call.sites + pair.truth.bases)
        self.digest = digest.hexdigest()

    def new_network(self) -> Network:
        return copy.deepcopy(self._network)

    def loss(self, network: Network, step: int) -> tuple[torch.Tensor, float, torch.Tensor]:
        return self._lessons.loss(network, step)

    def validate(self, network: Network) -> Comparison | None:
        if not self._validation:
            return None
        pairs = self._validation
        pieces = [Piece(pair.stretch.segment, pair.truth.bases) for pair in pairs]
        drafts = [pair.stretch.call for pair in pairs]
        before = [
            SegmentCall(one.bases, one.qualities or bytes(len(one.bases)), b"") for one in drafts
        ]
        answers = zip(before, self._lessons.revise_validation(network), strict=True)
        after = [old if isinstance(new, Fault) else new for old, new in answers]
        for caller in dict.fromkeys(pair.caller for pair in pairs):
            own = [index for index, pair in enumerate(pairs) if pair.caller == caller]
            old, new = (
                100 * compare_calls([pieces[at] for at in own], [calls[at] for at in own]).identity
                for calls in (before, after)
            )
            log.info("  %s: %.2f%% before, %.2f%% revised", caller, old, new)
        return compare_calls(pieces, after)


def plan_course(
    config: Config,
    dataset: Dataset,
    sources: Sources,
    initial: Path | None,
    partners: Sequence[Path],
) -> tuple[Config, ReviserCourse]:
    """Also give the config, completed with what the sources and `initial` decide."""
    if isinstance(config.network, OnePassConfig) and sources.sites:
        raise UsageError("only the nanoreviser network takes --methylated")
    chosen = choose_reads(dataset.training, config.pairs)
    torch.manual_seed(config.training.seed)
    config, network = _starting_network(config, dataset, initial, partners)
    maker = PairMaker(sources, config, dataset.chemistry)
    training = maker.pairs(chosen, config.pairs.most_bases, to_train=True)
    validation = maker.pairs(dataset.validation, _VALIDATION_BASES, to_train=False)
    if sources.calls and not any(pair.caller == "--calls" for pair in training):
        raise UsageError("none of the calls in --calls is of a read that is trained on")
    if not training:
        raise UsageError("the dataset has no stretch that is long enough to revise")
    bases = sum(len(pair.stretch.call.bases) for pair in training)
    log.info("%s bases in %s pairs to train on", f"{bases:,}", f"{len(training):,}")
    callers = tuple(dict.fromkeys((*config.pairs.callers, *maker.model_names)))
    pairs = replace(config.pairs, callers=callers, takes_sites=bool(sources.sites))
    config = replace(config, pairs=pairs)
    fit_pore(network.pore, dataset.training, pairs.pore_steps, config.training.seed)
    if isinstance(network, OnePass) and network.frames is not None:
        network.frames[:] = torch.from_numpy(fit_frames(chosen))
    card = config.card(dataset.chemistry, dataset.sample_rate_hz)
    stand_in = stand_in_scorer(maker.stand_in, card, dataset) if maker.stand_in else None
    lessons = (
        EditLessons(network, config, card, training, validation, stand_in)
        if isinstance(network, OnePass)
        else WindowLessons(network, config, card, training, validation)
    )
    if pairs.epochs:
        steps = math.ceil(pairs.epochs * lessons.examples / config.training.batch_chunks)
        config = replace(config, training=replace(config.training, steps=steps))
    return config, ReviserCourse(network, lessons, training, validation)


def _starting_network(
    config: Config, dataset: Dataset, initial: Path | None, partners: Sequence[Path]
) -> tuple[Config, OnePass | NanoReviser]:
    start = _read_start(initial, dataset) if initial else None
    given, others = start and start.config.network, [_read_start(one, dataset) for one in partners]
    if others and not (
        isinstance(config.network, OnePassConfig) and isinstance(given, LstmCrfConfig)
    ):
        raise UsageError("--partner is for a one_pass reviser whose --init is an lstm_crf network")
    if any(other.config.network != given for other in others):
        raise UsageError(f"each --partner must be the same network as --init, which is {given}")
    if isinstance(config.network, OnePassConfig) and isinstance(
        given, LstmCrfConfig | OnePassConfig
    ):
        caller, count = getattr(given, "caller", given), getattr(given, "partners", len(others))
        config = replace(config, network=replace(config.network, caller=caller, partners=count))
    network = build_network(config.network)
    assert isinstance(network, OnePass | NanoReviser)
    if isinstance(given, OnePassConfig) and isinstance(config.network, OnePassConfig):
        given = replace(given, reading_frames=config.network.reading_frames)  # Those are refitted.
    if start and given == config.network:
        network.load_state_dict(start.weights, strict=False)
    elif isinstance(network, OnePass):
        if not start or not isinstance(given, LstmCrfConfig):
            raise UsageError("a one_pass reviser needs --init, with an lstm_crf checkpoint")
        network.start_from([one.weights for one in (start, *others)], *dataset.usual_scaling())
    elif start:
        raise UsageError(f"{initial} is from another network")
    return config, network


def _read_start(path: Path, dataset: Dataset) -> Checkpoint:
    start = read_checkpoint(path)
    if start.chemistry != dataset.chemistry:
        raise UsageError(f"{path} is for {start.chemistry}, and the dataset {dataset.chemistry}")
    return start
