"""Turns a checkpoint into a model file: calibrated, and checked against PyTorch's output."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
import onnx
from numpy.typing import NDArray

from porecall.card import CtcDecoding, ModelCard, Quality
from porecall.errors import UsageError
from porecall.reads import Read, Run
from porecall.segments import prepare
from porecall_export.calibrate import calibrate
from porecall_export.revisers import export_reviser
from porecall_export.torch_graph import require_alike, to_onnx
from porecall_models.calling import Runner, torch_runner
from porecall_models.checkpoint import read_checkpoint
from porecall_models.config import Config, with_settings
from porecall_models.dataset import Dataset, read_dataset
from porecall_models.networks.nanoreviser import NanoReviser
from porecall_models.networks.one_pass import OnePass
from porecall_models.quality_curve import fit_quality_curve
from porecall_models.validation import Piece, compare, pieces_of
from porecall_server.agreement import synthetic_reads
from porecall_server.lowering.cpu import CpuNetwork
from porecall_server.model_file import write_model
from porecall_server.runtime import open_session
from porecall_server.store import bundled_models
from porecall_server.tasks.basecall import BasecallTask

log = logging.getLogger(__name__)

_CHECKED_SAMPLES = 3_000_000
_MOST_IDENTITY_LOST = 0.005
_PROBED_PIECES = 12
#: Times the mean harm of a layer.
_FRAIL_SHARE = 1.5


def export_checkpoint(
    path: Path,
    settings: Sequence[str],
    dataset_path: Path | None,
    output: Path | None,
    store: Path,
    force: bool,
) -> Path:
    """Write the model to `output`, or else into the store, and give its path."""
    if strange := [one for one in settings if not one.strip().startswith("model.")]:
        raise UsageError(f"only [model] settings can change at export, unlike {strange[0]!r}")
    checkpoint = read_checkpoint(path)
    config = _as_own(checkpoint.config, settings, into_store=not output, force=force)
    card = replace(checkpoint, config=config).card()
    output = output or store / f"{card.name}.onnx"
    if output.suffix != ".onnx":
        raise UsageError(f"a model file's name must end in .onnx, unlike {output}")
    if output.exists() and not force:
        raise UsageError(f"{output} exists; give another --name, or --force to replace it")
    network = checkpoint.network()
    if isinstance(network, OnePass | NanoReviser):
        if isinstance(network, OnePass):
            network.judge = network.cautious_judge(config.model.caution)
        reads = _shuffled_reads(read_dataset(dataset_path), card) if dataset_path else None
        graph, card = export_reviser(network, card, reads)
        return _write(output, graph, msgspec.structs.replace(card, quality=checkpoint.quality))
    if isinstance(card.decoding, CtcDecoding):  # A CRF's stay score is in its card instead.
        network.scores.raise_score(0, config.model.stay_bonus)
    graph, in_torch = to_onnx(network), torch_runner(network)
    _check_against_torch(graph, card, in_torch)
    if dataset_path:
        card = _calibrate_on(read_dataset(dataset_path), graph, card, in_torch)
    else:
        card = msgspec.structs.replace(calibrate(graph, card), quality=checkpoint.quality)
    return _write(output, graph, card)


def _as_own(trained: Config, settings: Sequence[str], into_store: bool, force: bool) -> Config:
    """Apply the settings. What was trained from a bundled model's config must neither take that
    model's place unasked, nor claim its origin."""
    bundled = {each.card.name: each.card for each in bundled_models() if each.card}
    config = with_settings(msgspec.to_builtins(trained), settings)
    name, resets = config.model.name, []
    if name in bundled and (force or not into_store):
        return config
    if name in bundled:
        if name != trained.model.name:
            raise UsageError(f"{name} is bundled; give another --name, or --force to hide it")
        log.info("%s is bundled, so this one is named my_%s; --name changes that", name, name)
        settings = [*settings, f'model.name="my_{name}"']
    if lenders := [card for card in bundled.values() if card.origin == trained.model.origin]:
        resets = ['model.origin=""', 'model.licence=""']
        resets += ['model.tier=""'] * any(card.tier == trained.model.tier for card in lenders)
    return with_settings(msgspec.to_builtins(trained), [*resets, *settings])


def _write(output: Path, graph: onnx.ModelProto, card: ModelCard) -> Path:
    if card.quality == Quality():
        log.warning("the qualities are uncalibrated: that needs more validation reads")
    write_model(output, graph, card)
    return output


def _check_against_torch(graph: onnx.ModelProto, card: ModelCard, in_torch: Runner) -> None:
    session, task = open_session(graph), BasecallTask(card)
    for read in islice(synthetic_reads(card.sample_rate_hz), 2):
        inputs = task.inputs(prepare(read, card).segments()[0])
        (expected,), (scores,) = in_torch([inputs]), session.run(None, inputs)
        require_alike(scores, expected["scores"])


def _calibrate_on(
    dataset: Dataset, graph: onnx.ModelProto, card: ModelCard, in_torch: Runner
) -> ModelCard:
    if not dataset.validation:
        raise UsageError("the dataset has no validation reads to calibrate on")
    card = calibrate(graph, card, _shuffled_reads(dataset, card))
    pieces = pieces_of(dataset.usual_validation(), _CHECKED_SAMPLES)
    card = _spare_frail_layers(graph, card, pieces[:: -(-len(pieces) // _PROBED_PIECES)])
    exact = compare(in_torch, card, pieces)
    served = compare(CpuNetwork(graph, card.int8_ranges), card, pieces)
    log.info(
        "validation identity: %s",
        f"{exact.identity:.2%} in PyTorch and {served.identity:.2%} in int8, "
        f"over {len(served.errors):,} bases",
    )
    if exact.identity - served.identity > _MOST_IDENTITY_LOST:
        log.warning("int8 costs this model more than half a point of identity")
    quality = fit_quality_curve(served.qualities, served.errors) or Quality()
    return msgspec.structs.replace(card, quality=quality)


def _spare_frail_layers(
    graph: onnx.ModelProto, card: ModelCard, pieces: Sequence[Piece]
) -> ModelCard:
    """Leave in float32, by giving it no range, a layer whose rounding does far more than its share
    of harm. An LSTM runs in int8 alone."""

    def scores(names: Sequence[str]) -> NDArray[np.float32]:
        network = CpuNetwork(graph, {name: ranges[name] for name in names})
        return np.concatenate([outputs["scores"].flatten() for outputs in network(inputs)])

    if any(node.op_type == "LSTM" for node in graph.graph.node):
        return card
    task, ranges = BasecallTask(card), card.int8_ranges
    inputs = [task.inputs(piece.segment) for piece in pieces]
    exact = scores([])
    harms = {name: float(np.var(scores([name]) - exact)) for name in ranges}
    most = _FRAIL_SHARE * sum(harms.values()) / len(harms)
    kept = {name: ranges[name] for name, harm in harms.items() if harm <= most}
    log.info("frail layers left in float32: %d", len(ranges) - len(kept))
    return msgspec.structs.replace(card, int8_ranges=kept)


def _shuffled_reads(dataset: Dataset, card: ModelCard) -> Iterator[Read]:
    if dataset.chemistry != card.chemistry:
        raise UsageError(f"the dataset is {dataset.chemistry}, and the model {card.chemistry}")
    stretches = [*dataset.training, *dataset.validation]
    order = np.random.default_rng(0).permutation(len(stretches))
    return (Read("", stretches[at].signal, Run(card.sample_rate_hz), 0.0, 1.0) for at in order)
