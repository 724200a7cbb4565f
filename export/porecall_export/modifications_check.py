"""Sets a modified-base model's int8 ranges, and keeps int8 only if it agrees with fp32."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
from msgspec.structs import replace
from numpy.typing import NDArray

from porecall.api import Basecaller
from porecall.card import ModelCard
from porecall.errors import ModelError, UsageError
from porecall.modifications.excerpts import cut_excerpts
from porecall.reads import Call, Read, Run
from porecall.wire import Fault
from porecall_export.calibrate import fitting_reads, measure_ranges, running_layers
from porecall_server.base_codes import kmer_codes, spell
from porecall_server.lowering.cpu import Tensors
from porecall_server.model_file import ModelFile
from porecall_server.store import Store
from porecall_server.tasks import open_cpu_network
from porecall_server.tasks.modifications import ModificationsTask, level_table

log = logging.getLogger(__name__)

#: How far int8's probabilities may lie from fp32's, in 256ths: on average, and at 99% of sites.
#: A published model at 2 and 10 calls real reads as accurately in both.
MEAN_LIMIT, NEAR_LIMIT = 3.0, 16.0
#: Calibration stops once it has both so many sites and so many reads, or has seen the most reads.
_SITES, _LEAST_READS, _MOST_READS = 1200, 8, 400
_SIMULATED_BASES, _PA_SCALE = 400, 0.01

Calls = Iterator[tuple[Read, Call]]


def simulated_calls(network: onnx.ModelProto, card: ModelCard) -> Calls:
    """Random bases at the model's own levels, from 5′ to 3′, the same on every call.

    The levels stray, as those of modified bases do, and the starts are as rough as a basecaller's.
    """
    modifying, table, stride = card.modifying, level_table(network), card.stride
    assert modifying
    random, caller = np.random.default_rng(0), replace(card, chemistry="simulated")
    mean_steps = max(card.sample_rate_hz / (130 if card.is_rna else 400) / stride, 1)
    while True:
        codes = random.integers(4, size=_SIMULATED_BASES, dtype=np.uint8)
        kmers = kmer_codes(codes, modifying.kmer_bases, modifying.level_base or 0)
        usual = random.normal(0, 1, len(codes)) if table is None else table[kmers]
        levels = usual + random.normal(0, random.uniform(0.05, 0.3), len(codes))
        dwells = stride * random.geometric(1 / mean_steps, len(codes))
        starts = np.cumsum(dwells) - dwells
        current = np.roll(np.repeat(levels, dwells), random.integers(-stride, stride))
        current = np.convolve(current, [0.25, 0.5, 0.25], "same")
        current += random.normal(0, random.uniform(0.08, 0.25), len(current))
        signal = np.rint(current / _PA_SCALE).astype(np.int16)
        bases = spell(codes).decode()
        call = Call(bases, np.zeros_like(codes), starts, 0, len(signal), caller, 0.0, 1.0)
        yield Read("simulated", signal, Run(card.sample_rate_hz), 0.0, _PA_SCALE), call


def real_calls(path: Path, card: ModelCard, store: Path) -> Calls:
    assert card.modifying
    if not (caller := Store(store).scan().get(card.modifying.caller)):
        raise UsageError(
            f"calibration reads must be basecalled, so import {card.modifying.caller} first"
        )
    with Basecaller(caller.path, ignore_chemistry=True) as basecaller:
        for outcome in basecaller.call(islice(fitting_reads(path, card), _MOST_READS)):
            yield from ((outcome.read, call) for call in outcome.calls)


def calibrated(
    network: onnx.ModelProto, card: ModelCard, calls: Calls
) -> tuple[ModelCard, list[Tensors]]:
    """The card for int8, with ranges from half of the calls, and inputs from the other half."""
    feeds = list(_feeds(network, card, islice(calls, _MOST_READS)))
    if len(feeds) < 2:
        raise UsageError(f"fewer than two calibration reads have a site for {card.name}")
    ranges = measure_ranges(network, card.name, feeds[::2])
    return replace(card, int8_ranges=ranges, precision="int8"), feeds[1::2]


def choose_precision(network: onnx.ModelProto, card: ModelCard, calls: Calls) -> ModelCard:
    lowered, unseen = calibrated(network, card, calls)
    exact = _scores(network, card, unseen)
    if not np.isfinite(exact).all():
        raise ModelError(f"the probabilities of {card.name} are not finite")
    if not any(node.op_type == "LSTM" for node in network.graph.node):
        return card  # The other kind is small, and has no int8 form.
    errors = 256 * np.abs(exact - _scores(network, lowered, unseen))[:, 1:]
    mean, near = errors.mean(), np.quantile(errors, 0.99)
    chosen = lowered if mean <= MEAN_LIMIT and near <= NEAR_LIMIT else card
    log.info(
        "%s runs in %s: at %d sites, int8 is %.1f/256 from fp32 on average, and 99%% within %.0f",
        *(card.name, chosen.precision, len(errors), mean, np.ceil(near)),
    )
    return chosen


def _feeds(
    network: onnx.ModelProto, card: ModelCard, calls: Iterable[tuple[Read, Call]]
) -> Iterator[Tensors]:
    task, sites, reads = ModificationsTask(network, card), 0, 0
    for read, call in calls:
        for excerpt in cut_excerpts(read, call, card)[1][:1]:
            prepared = task.prepare(excerpt)
            assert not isinstance(prepared, Fault)
            yield task.inputs(prepared)
            sites, reads = sites + len(excerpt.site_samples), reads + 1
        if sites >= _SITES and reads >= _LEAST_READS:
            return


def _scores(
    network: onnx.ModelProto, card: ModelCard, feeds: Sequence[Tensors]
) -> NDArray[np.float32]:
    run = open_cpu_network(ModelFile(network, card, ""))
    with running_layers(card.name):
        return np.concatenate([outputs["scores"] for outputs in run(feeds)])
