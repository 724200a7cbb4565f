"""The Python API. docs/python.md shows it in use."""

import os
import shlex
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

from porecall.access import remote_server
from porecall.card import ModelCard
from porecall.choice import ModelChoice, NoModel
from porecall.connection import Catalogue, Connection, Endpoint, Offer
from porecall.embedded import PrivateServer
from porecall.errors import UsageError
from porecall.job import FileJob, Progress, Round
from porecall.journal import Start
from porecall.pipeline import Choose, call_reads
from porecall.readers import find_files, read_file
from porecall.readers.finding import as_paths
from porecall.reads import Outcome, Read, Run
from porecall.resuming import open_job
from porecall.revising.reviser import Revise, Reviser
from porecall.revising.wire import ReviseRpc
from porecall.stream import RETRY_S, Stream
from porecall.totals import Totals
from porecall.watch import Watch
from porecall.wire import BasecallRpc
from porecall.writers.options import OutputOptions, plan

Inputs = str | Path | Iterable[str | Path]

#: However large a server is, a client holds no more signal than this, and one read.
_MAX_WINDOW_SAMPLES = 32_000_000


class Basecaller:
    """Calls reads on the server at `server`, or else on a private one that lives until `close`.

    `model` is a name, a shorthand such as "hac", or, for a private server, a path. Without it,
    each run's metadata chooses. The other arguments are those of `basecall-client`, with `retry_s`
    for --retry-for. Several threads may use one `Basecaller` at once.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        *,
        server: str | None = None,
        access: str | Path | None = None,
        insecure: bool = False,
        threads: int | None = None,
        batchsize: int | None = None,
        device: str | None = None,
        ignore_chemistry: bool = False,
        retry_s: float = RETRY_S,
    ) -> None:
        self._model, self._ignore_chemistry, self._retry_s = model, ignore_chemistry, retry_s
        path = _as_path(model)
        settings = {"--threads": threads, "--batchsize": batchsize, "--device": device}
        arguments = [f"{flag}={value}" for flag, value in settings.items() if value is not None]
        endpoint: Endpoint
        if server is None:
            endpoint = PrivateServer(arguments, path)
        elif path:
            raise UsageError(
                f"a server cannot use the path {path}; import the model there, and name it"
            )
        else:
            endpoint = remote_server(server, access, insecure)
        self._path = path
        self._connection = Connection(endpoint)
        self.close = weakref.finalize(self, self._connection.close)

    def __enter__(self) -> "Basecaller":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def models(self) -> list[ModelCard]:
        """The cards of the server's models."""
        return [offer.card for offer in self._connection.catalogue().offers]

    def call(self, reads: Iterable[Read], revise: Revise | None = None) -> Iterator[Outcome]:
        """Yield one outcome for each read, in order. If no model fits the first, raise."""
        reviser = Reviser(revise, self._catalogue) if revise else None
        choice = self._new_choice(reviser) if reviser else self._choice
        return self._call(reviser, reads, _chooser(choice))

    def call_files(
        self,
        inputs: Inputs,
        output: str | Path,
        *,
        summary: str | Path | None = None,
        emit_moves: bool = False,
        emit: Literal["sam", "fastq"] | None = None,
        fastq_tags: bool = False,
        force: bool = False,
        watch: bool = False,
        idle_s: float | None = None,
        progress: Progress | None = None,
        revise: Revise | None = None,
    ) -> Totals:
        """Do what `basecall-client` does. Look at the totals for failed reads and files."""
        paths = as_paths(_listed(inputs))
        rounds = Watch(paths, idle_s) if watch else [Round(find_files(paths))]
        self.__dict__.pop("_catalogue", None)  # The server's models may have changed.
        options = OutputOptions(output, summary, emit_moves, force, emit, fastq_tags)
        settings = {
            "input": [str(path.resolve()) for path in paths],
            "--model": str(self._path.resolve() if self._path else self._model or ""),
            "--ignore-chemistry": self._ignore_chemistry,
            "--summary": summary and str(Path(summary).resolve()),
            "--emit-moves": emit_moves,
            "--fastq-tags": fastq_tags,
            "the format": (chosen := plan(options)).format,
        } | (revise.settings() if revise else {})
        start = Start(settings, shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]]))
        with open_job(chosen, start, lambda: self._catalogue) as past:
            reviser = Reviser(revise, self._catalogue) if revise else None
            choice, call = self._new_choice(reviser), partial(self._call, reviser)
            return FileJob(past, choice, call, progress, reviser).run(rounds, options)

    @cached_property
    def _catalogue(self) -> Catalogue:
        return self._connection.catalogue()

    @cached_property
    def _choice(self) -> ModelChoice:
        return self._new_choice()

    def _new_choice(self, reviser: Reviser | None = None) -> ModelChoice:
        wanted = None if self._model is None else str(self._model)
        if self._path:  # The private server has made that model its default.
            wanted = next(offer.card.name for offer in self._catalogue.offers if offer.is_default)
        catalogue = reviser.second_opinions() if reviser and not wanted else self._catalogue
        return ModelChoice(catalogue, wanted, self._ignore_chemistry, self._connection.catalogue)

    def _call(
        self, reviser: Reviser | None, reads: Iterable[Read], choose: Choose
    ) -> Iterator[Outcome]:
        if not self.close.alive:
            raise UsageError("this Basecaller is closed")
        window_samples = min(max(self._catalogue.window_samples, 1), _MAX_WINDOW_SAMPLES)
        with closing(Stream(self._connection, BasecallRpc(), self._retry_s)) as stream:
            if not reviser:
                yield from call_reads(reads, choose, stream, window_samples)
                return
            # A read waits for one RPC and then the other, so they share the window.
            called = call_reads(reads, choose, stream, -(-window_samples // 2))
            with closing(Stream(self._connection, ReviseRpc(), self._retry_s)) as revising:
                yield from reviser.revise(called, choose, revising, -(-window_samples // 2))


def read_files(inputs: Inputs) -> Iterator[Read]:
    """Yield the reads in files and folders. A damaged file raises BadFileError."""
    for path in find_files(_listed(inputs)):
        yield from read_file(path)


def _chooser(choice: ModelChoice) -> Choose:
    models: dict[Run, Offer | str] = {}

    def choose(run: Run) -> Offer | str:
        if run not in models:
            try:
                models[run] = choice.for_run(run)
            except NoModel as error:
                if not models:
                    raise
                models[run] = str(error)
        return models[run]

    return choose


def _listed(inputs: Inputs) -> Iterable[str | Path]:
    return [inputs] if isinstance(inputs, str | Path) else inputs


def _as_path(model: str | Path | None) -> Path | None:
    """A model's name has no slash, so a bare word is a path only if it names a model file."""
    if model is None:
        return None
    path, text = Path(model), str(model)
    if isinstance(model, Path) or "/" in text or os.sep in text or text.lower().endswith(".onnx"):
        if not path.exists():
            raise UsageError(f"there is no model at {path}")
        return path
    return None
