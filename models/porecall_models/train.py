"""Trains a network on a dataset, keeping checkpoints in a folder from which it can resume."""

import copy
import logging
import math
import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Protocol

import msgspec
import torch

from porecall.card import Quality
from porecall.errors import PorecallError, UsageError
from porecall_models.batches import Batches
from porecall_models.calling import torch_runner
from porecall_models.checkpoint import (
    BEST,
    LAST,
    Checkpoint,
    Progress,
    read_checkpoint,
    write_checkpoint,
)
from porecall_models.config import Config, ReviserConfig
from porecall_models.dataset import Dataset
from porecall_models.devices import fastest_dtype
from porecall_models.losses import loss_and_gradient
from porecall_models.networks import Network, build_network
from porecall_models.networks.lstm_crf import LstmCrf
from porecall_models.optimiser import Optimiser
from porecall_models.quality_curve import fit_quality_curve
from porecall_models.teachers import Teachers
from porecall_models.validation import Comparison, compare, pieces_of

log = logging.getLogger(__name__)

_VALIDATION_SAMPLES = 900_000
_REPORT_EVERY_S = 30
_LARGEST_GRADIENT = 2.0
#: A batch whose loss is this far above twice the usual has diverged. Guessing costs 1.4 a base.
_LOSS_MARGIN = 3.0


class Diverged(PorecallError):
    """The loss or its gradient has blown up."""


class Course(Protocol):
    """What a network learns from. A batch depends on the seed and its step alone."""

    #: Covers all that batches are drawn from.
    digest: str

    def new_network(self) -> Network: ...

    def loss(self, network: Network, step: int) -> tuple[torch.Tensor, float, torch.Tensor]:
        """An output of the network, the loss, and the loss's gradient by that output."""

    def validate(self, network: Network) -> Comparison | None: ...


class Basecalling:
    def __init__(
        self, config: Config, dataset: Dataset, device: torch.device, teachers: Sequence[Path]
    ) -> None:
        dataset = dataset.fitted() if config.training.fitted_scaling else dataset
        self._config, self._device, self._dtype = config, device, fastest_dtype(device)
        self._card = config.card(dataset.chemistry, dataset.sample_rate_hz)
        self._teachers = Teachers(teachers, config, dataset.chemistry, device) if teachers else None
        self.digest = dataset.digest() + (self._teachers.digest if self._teachers else "")
        self._batches = Batches(dataset.training, config)
        self._pieces = pieces_of(dataset.usual_validation(), _VALIDATION_SAMPLES)

    def new_network(self) -> Network:
        network = build_network(self._config.network)
        if isinstance(network, LstmCrf):
            network.dropout.p = self._config.training.dropout
        return network

    def loss(self, network: Network, step: int) -> tuple[torch.Tensor, float, torch.Tensor]:
        batch = self._batches.at(step)
        with torch.autocast(self._device.type, torch.bfloat16, self._dtype == torch.bfloat16):
            signal = torch.from_numpy(batch.signal[:, None]).to(self._device)
            scores = network(signal)
            taught = self._teachers.scores(signal) if self._teachers else None
        share = self._config.training.labels_share if self._teachers else 1.0
        return scores, *loss_and_gradient(scores, batch, self._card, taught, share)

    def validate(self, network: Network) -> Comparison | None:
        return compare(torch_runner(network), self._card, self._pieces) if self._pieces else None


class Trainer:
    """A network in training, with the moving average of its weights."""

    def __init__(
        self, config: Config, dataset: Dataset, device: torch.device, course: Course
    ) -> None:
        self._config, self._dataset, self._course = config, dataset, course
        self._digest = self._course.digest
        torch.manual_seed(config.training.seed)
        self._network = self._course.new_network().to(device)
        self._averaged = copy.deepcopy(self._network).requires_grad_(False).eval()
        self._optimiser = Optimiser(self._network, config.training)
        self.step, self.best_identity, self._quality = 0, -1.0, Quality()
        self._usual_loss = 0.0

    def start_from(self, checkpoint: Checkpoint, path: Path) -> None:
        if checkpoint.config.network != self._config.network:
            raise UsageError(
                f"{path} is from another network: it holds {checkpoint.config.network}, and the "
                f"config asks for {self._config.network}"
            )
        self._network.load_state_dict(checkpoint.weights)
        self._averaged.load_state_dict(checkpoint.weights)

    def resume(self, path: Path) -> None:
        checkpoint = read_checkpoint(path)
        self.start_from(checkpoint, path)
        progress = checkpoint.progress
        advice = "train into another folder, with --init to start from these weights"
        if progress is None or progress.dataset_digest != self._digest:
            raise UsageError(
                f"{path} is not from a run on this dataset, with these teachers if any; {advice}"
            )
        changed = [
            f"{table}.{field}"
            for table in ("training", "augmentation")
            for field, value in msgspec.structs.asdict(getattr(checkpoint.config, table)).items()
            if value != getattr(getattr(self._config, table), field)
        ]
        if changed:
            raise UsageError(f"{path} was trained with another {' and '.join(changed)}; {advice}")
        self._network.load_state_dict(progress.weights)
        self._optimiser.restore(progress.optimiser)
        self.step, self.best_identity = checkpoint.step, progress.best_identity
        self._quality = checkpoint.quality

    def take_step(self) -> float:
        """Learn from one batch, and give its loss."""
        scores, loss, gradient = self._next_loss()
        self._network.zero_grad()
        scores.backward(gradient)
        size = torch.nn.utils.clip_grad_norm_(self._network.parameters(), _LARGEST_GRADIENT)
        if not size.isfinite():
            raise Diverged(f"the loss's gradient diverged at step {self.step + 1:,}")
        # It only ever falls, so that a slow rise is caught too.
        usual = self._usual_loss or loss
        self._usual_loss = usual - 0.1 * max(usual - loss, 0)
        self._optimiser.step(self.step)
        self.step += 1
        share = 1 / min(self._config.training.average_steps, 1 + self.step / 10)
        for mean, now in zip(self._averaged.parameters(), self._network.parameters(), strict=True):
            mean.lerp_(now.detach(), share)
        for kept, latest in zip(self._averaged.buffers(), self._network.buffers(), strict=True):
            kept.copy_(latest)
        return loss

    def _next_loss(self) -> tuple[torch.Tensor, float, torch.Tensor]:
        torch.manual_seed(self._config.training.seed + self.step)  # For dropout.
        scores, loss, gradient = self._course.loss(self._network, self.step)
        if not loss < 2 * (self._usual_loss or math.inf) + _LOSS_MARGIN:
            raise Diverged(f"the loss diverged at step {self.step + 1:,}")
        return scores, loss, gradient

    @torch.no_grad()
    def check(self) -> None:
        """Raise `Diverged` if the latest step has ruined the weights."""
        self._next_loss()

    def validate(self) -> float | None:
        if not (found := self._course.validate(self._averaged)):
            return None
        self._quality = fit_quality_curve(found.qualities, found.errors) or Quality()
        return found.identity

    def save(self, path: Path, resumable: bool) -> None:
        weights, optimiser = self._network.state_dict(), self._optimiser.state()
        checkpoint = Checkpoint(
            self._config,
            self._dataset.chemistry,
            self._dataset.sample_rate_hz,
            self.step,
            dict(self._averaged.state_dict()),
            self._quality,
            Progress(self._digest, self.best_identity, weights, optimiser) if resumable else None,
        )
        write_checkpoint(path, checkpoint)


def train(
    config: Config,
    dataset: Dataset,
    folder: Path,
    device: torch.device,
    initial: Path | None,
    stop_at: int | None,
    course: Course,
) -> None:
    """Go on from the folder's last checkpoint if it has one, and else from `initial` if given."""
    trainer, steps = Trainer(config, dataset, device, course), config.training.steps
    if (folder / LAST).exists():
        trainer.resume(folder / LAST)
        log.info("resuming at step %s of %s", f"{trainer.step:,}", f"{steps:,}")
    elif (folder / BEST).exists():
        raise UsageError(f"{folder} holds a {BEST} but no run to resume; choose another folder")
    elif initial:
        trainer.start_from(read_checkpoint(initial), initial)
    folder.mkdir(parents=True, exist_ok=True)
    end, saved_step = min(stop_at or steps, steps), trainer.step
    while trainer.step < end:
        every = config.training.validate_every
        try:
            _advance(trainer, config, min((trainer.step // every + 1) * every, end), end)
        except Diverged as error:
            kept = f"{folder} keeps step {saved_step:,}" if saved_step else "nothing was saved"
            raise Diverged(f"{error}, and {kept}; lower training.learning_rate") from None
        if trainer.step % every == 0 or trainer.step == steps:
            identity = trainer.validate()
            if identity is not None:
                log.info("step %s: validation identity %.2f%%", f"{trainer.step:,}", 100 * identity)
            if not saved_step:  # So that a folder with a best checkpoint can always be resumed.
                trainer.save(folder / LAST, resumable=True)
            if (identity or 0.0) >= trainer.best_identity:
                trainer.best_identity = identity or 0.0
                trainer.save(folder / BEST, resumable=False)
        trainer.save(folder / LAST, resumable=True)
        saved_step = trainer.step
    if trainer.step == steps:
        log.info("finished; export it with: basecall-models export %s", folder)


def _advance(trainer: Trainer, config: Config, target: int, end: int) -> None:
    """Train up to step `target`, reporting the time left until step `end`."""
    training = config.training
    while trainer.step < target:
        started, losses = time.monotonic(), list[float]()
        while trainer.step < target and time.monotonic() - started < _REPORT_EVERY_S:
            losses.append(trainer.take_step())
        step_s = (time.monotonic() - started) / len(losses)
        rate = f"{training.batch_chunks * training.chunk_samples / step_s:,.0f} samples/s"
        if isinstance(config.network, ReviserConfig):
            rate = f"{1 / step_s:,.1f} steps/s"
        log.info(
            "step %s: loss %.4f, %s, %s left",
            f"{trainer.step:,} of {training.steps:,}",
            sum(losses) / len(losses),
            rate,
            timedelta(seconds=round((end - trainer.step) * step_s)),
        )
    trainer.check()
