"""Cuts labelled signal into pieces, and pairs each with the calls that callers make of it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from porecall.errors import UsageError
from porecall.revising.calls import CallIndex
from porecall.revising.sites import Sites
from porecall.revising.stretches import Draft, Stretch
from porecall.segments import Segment, Uncallable, cut, stitch
from porecall_models import dataset
from porecall_models.calling import as_prepared, call_segments
from porecall_models.columns import align
from porecall_models.config import Config
from porecall_models.revising.twins import mended, spoilt
from porecall_server.model_file import ModelFile, read_model
from porecall_server.revising.placing import LEAST_BASES
from porecall_server.store import Store, default_store
from porecall_server.tasks import open_cpu_network

log = logging.getLogger(__name__)

#: A piece's label has this many spare bases at each end, which a call need not use.
_SPARE_BASES = 8
#: Unrelated sequences agree in a little over half their columns.
_LEAST_IDENTITY = 0.65
_SHARE_MENDED, _SHARE_WITHOUT_QUALITIES = 0.7, 0.3


@dataclass(frozen=True)
class Sources:
    #: Names or paths. The first is the model whose calls count as our own.
    models: Sequence[str]
    calls: Sequence[Path]
    sites: Sites | None
    #: A model errs less on reads that it was trained on, and would be overtrusted. So an early
    #: checkpoint's model may stand in for our own networks, in all but validation.
    stand_in: str | None = None


@dataclass(frozen=True, eq=False)
class Pair:
    stretch: Stretch
    truth: Draft
    #: Who made the call.
    caller: str


@dataclass(frozen=True, eq=False)
class _Piece:
    read_id: str
    segment: Segment
    truth: Draft


class PairMaker:
    def __init__(self, sources: Sources, config: Config, chemistry: str) -> None:
        self._config, self._sites = config, sources.sites
        self._models = [_open(name, chemistry) for name in sources.models or [""]]
        self._calls = CallIndex(sources.calls) if sources.calls else None
        self.stand_in = _open(sources.stand_in, chemistry) if sources.stand_in else None
        self.model_names = tuple(model.card.name for model in self._models)

    def pairs(
        self, stretches: Sequence[dataset.Stretch], most_bases: int, to_train: bool
    ) -> list[Pair]:
        """Pairs that share a piece follow one another."""
        random = np.random.default_rng(self._config.training.seed)
        pieces = [piece for stretch in stretches for piece in self._cut(stretch)]
        pieces = [pieces[index] for index in random.permutation(len(pieces))]
        if calls := self._calls:  # Other callers' calls are scarce, so those reads come first.
            called = {name for name in {one.read_id for one in pieces} if calls.take(name)}
            pieces.sort(key=lambda piece: piece.read_id not in called)
        sizes = np.cumsum([len(piece.truth.bases) for piece in pieces])
        pieces = pieces[: int(sizes.searchsorted(most_bases)) + 1]
        own_model = self.stand_in if to_train and self.stand_in else self._models[0]
        models = own_model, *self._models[1:]
        made = [_call(model, [piece.segment for piece in pieces]) for model in models]
        pairs, shares = [], self._config.pairs
        for piece, own, *others in zip(pieces, *made, strict=True):
            drafts = [(self.model_names[0], own), *zip(self.model_names[1:], others, strict=True)]
            if stored := self._stored(piece):
                drafts.append(("--calls", stored))
            for caller, draft in drafts:
                if min(len(draft.bases), len(own.bases)) < LEAST_BASES:
                    continue
                share = shares.own_altered_share if draft is own else shares.altered_share
                twins = [draft]
                if to_train and share and random.random() < share:
                    twins.append(_altered(draft, piece.truth, random))
                for twin in twins:
                    sites = self._sites.flags(twin.bases.decode()) if self._sites else b""
                    opinion = None if twin is own else own
                    stretch = Stretch(piece.segment, replace(twin, sites=sites), opinion)
                    pairs.append(Pair(stretch, piece.truth, caller))
        return pairs

    def _cut(self, stretch: dataset.Stretch) -> Iterator[_Piece]:
        source, starts = stretch.source, np.cumsum(stretch.dwells) - stretch.dwells
        stride, letters = self._config.stride, stretch.sequence.encode()
        longest = self._config.model.segment_samples // stride
        for steps in cut(len(stretch.signal) // stride, longest, 0):
            first, end = stride * steps[0], stride * steps[1]
            low, high = starts.searchsorted([first, end])
            kept = slice(max(low - _SPARE_BASES, 0), high + _SPARE_BASES)
            segment = Segment(stretch.signal[first:end], source.shift, source.scale)
            yield _Piece(source.read_id, segment, Draft(letters[kept], b"", starts[kept] - first))

    def _stored(self, piece: _Piece) -> Draft | None:
        """The part of the read's existing call that the piece's true bases align to."""
        call = self._calls and self._calls.take(piece.read_id)
        if not call or not call.bases:
            return None
        bases = call.bases.encode()
        columns = align(bases, piece.truth.bases, "call")
        if columns.right.mean() < _LEAST_IDENTITY:
            return None
        call_at = columns.call_at[columns.in_call]
        starts = piece.truth.starts.take(columns.truth_at[columns.in_call], mode="clip")
        kept = slice(call_at[0], call_at[-1] + 1)
        draft = Draft(bases[kept], (call.qualities or b"")[kept], starts)
        return draft.within(0, len(piece.segment.signal))


def _altered(draft: Draft, truth: Draft, random: np.random.Generator) -> Draft:
    """As if from a better or worse caller, or from a file without qualities."""
    is_better = random.random() < _SHARE_MENDED
    twin = mended(draft, truth.bases, random) if is_better else spoilt(draft, random)
    if random.random() < _SHARE_WITHOUT_QUALITIES:
        twin = replace(draft if random.random() < 0.5 else twin, qualities=b"")
    return twin


def _open(name: str, chemistry: str) -> ModelFile:
    if Path(name).is_file():
        model = read_model(Path(name))
    else:
        stored = Store(default_store()).scan().values()
        fitting = [
            (card.version, one.path)
            for one in stored
            if (card := one.card) and card.task == "basecall"
            if (
                card.name == name if name else (card.tier, card.chemistry) == ("default", chemistry)
            )
        ]
        if not fitting:
            raise UsageError(f"there is no model {name or f'for {chemistry}'}; give --model")
        model = read_model(max(fitting)[1])
    if (model.card.task, model.card.chemistry) != ("basecall", chemistry):
        raise UsageError(f"{model.card.name} is not a basecaller for {chemistry}")
    return model


def _call(model: ModelFile, pieces: Sequence[Segment]) -> list[Draft]:
    """Each piece is cut and stitched as a read would be."""
    card, network = model.card, open_cpu_network(model)
    reads = [as_prepared(piece, card) for piece in pieces]
    calls = iter(call_segments(network, card, [one for read in reads for one in read.segments()]))
    drafts = []
    for read in reads:
        try:
            call = stitch(read, list(islice(calls, len(read.spans))))
            drafts.append(Draft(call.bases.encode(), call.qualities.tobytes(), call.starts))
        except Uncallable:
            drafts.append(Draft(b"", b"", np.empty(0, np.int64)))
    return drafts
