"""The Python API. docs/python.md shows it in use."""

import os
import shlex
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from porecall.access import remote_server
from porecall.calling import Calling
from porecall.card import ModelCard
from porecall.choice import ModelChoice
from porecall.connection import Catalogue, Connection
from porecall.embedded import PrivateServer
from porecall.errors import UsageError
from porecall.existing import ExistingCalls, find_call_inputs
from porecall.job import FileJob, Progress, Round
from porecall.journal import Start, fingerprints
from porecall.modifications.stage import Modifier
from porecall.readers import find_files, read_file
from porecall.readers.finding import as_paths
from porecall.reads import Outcome, Read
from porecall.replica import Endpoint
from porecall.resuming import open_job
from porecall.revising.calls import find_call_files
from porecall.revising.reviser import Revise, Reviser
from porecall.steps.chain import Chain, Steps
from porecall.steps.selection import Selection, Selector
from porecall.stream import RETRY_S
from porecall.totals import Totals
from porecall.watch import Watch
from porecall.writers.options import OutputOptions, Plan, plan

Inputs = str | Path | Iterable[str | Path]

#: However large a server is, a client holds no more signal than this, and one read.
_MAX_WINDOW_SAMPLES = 80_000_000
_USUAL, _ALL = Steps(), Selection()


class Basecaller:
    """Calls reads on the server at `server`, or else on a private one that lives until `close`.

    `model` is a name, a shorthand such as "hac" or "hac,5mCG_5hmCG", or, for a private server, a
    path. Without it, each run's metadata chooses. The other arguments are those of
    `basecall-client`, with `retry_s` for --retry-for. Several threads may use one at once.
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
        path, self._modified_bases = _as_path(model), []
        if isinstance(model, str) and not path:
            model, *self._modified_bases = (part.strip() for part in model.split(","))
            model = None if model.lower() == "auto" else model
        self._model, self._ignore_chemistry, self._retry_s = model, ignore_chemistry, retry_s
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
        #: A program that calls a few reads at a time must not index its reference for each.
        self._chain = lru_cache(1)(Chain)
        self._connection = Connection(endpoint)
        self.close = weakref.finalize(self, self._connection.close)

    def __enter__(self) -> "Basecaller":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def models(self) -> list[ModelCard]:
        """The cards of the server's models."""
        return [offer.card for offer in self._connection.catalogue().offers]

    def call(
        self, reads: Iterable[Read], revise: Revise | None = None, steps: Steps = _USUAL
    ) -> Iterator[Outcome]:
        """Yield one outcome for each read, in order. If no model fits the first, raise."""
        self._check_open()
        chain = self._chain(self._settle(steps, revise))
        choice = None if revise else self._choice
        return self._calling(self._catalogue, chain, revise, choice).choose_and_call(reads)

    def call_files(
        self,
        inputs: Inputs,
        output: str | Path,
        *,
        summary: str | Path | None = None,
        report: str | Path | None = None,
        emit_moves: bool = False,
        emit: Literal["sam", "fastq"] | None = None,
        fastq_tags: bool = False,
        force: bool = False,
        watch: bool = False,
        idle_s: float | None = None,
        progress: Progress | None = None,
        revise: Revise | None = None,
        steps: Steps = _USUAL,
        select: Selection = _ALL,
    ) -> Totals:
        """Do what `basecall-client` does. Look at the totals for failed reads and files."""
        self._check_open()
        paths, steps = as_paths(_listed(inputs)), self._settle(steps, revise)
        rounds = Watch(paths, idle_s) if watch else [Round(find_files(paths))]
        chosen = plan(OutputOptions(output, summary, emit_moves, force, emit, fastq_tags, report))
        _refuse_to_replace(find_call_files(revise.calls) if revise and revise.calls else (), chosen)
        steps, selector = _for_output(steps, chosen, revise), Selector(select)
        settings = {
            "--model": str(self._path.resolve() if self._path else self._model or ""),
            "--ignore-chemistry": self._ignore_chemistry,
        } | (revise.settings() if revise else {})
        start = _start(paths, chosen, steps, selector, settings)
        # Replicas come and go, so a job runs on the very catalogue that its journal was held to.
        ask = lru_cache(1)(lambda pairs: self._connection.catalogue(dict(pairs)))

        def catalogue(wanted: Mapping[str, str]) -> Catalogue:
            return ask(frozenset(wanted.items()))

        with open_job(chosen, start, catalogue) as past:
            if past.predates_steps:
                steps = Steps(trim=False, split=False)
            chain = Chain(steps)
            source = self._calling(catalogue(fingerprints(past.groups)), chain, revise)
            return FileJob(past, source, selector, progress).run(rounds, chosen)

    def _check_open(self) -> None:
        if not self.close.alive:
            raise UsageError("this Basecaller is closed")

    def _settle(self, steps: Steps, revise: Revise | None) -> Steps:
        """The steps as --model and --revise affect them."""
        steps = replace(steps, modified_bases=(*self._modified_bases, *steps.modified_bases))
        if revise and steps.modified_bases:
            raise UsageError("no modified-base model is for revised calls; drop --revise")
        return replace(steps, trim=False, split=False) if revise and revise.calls else steps

    @cached_property
    def _catalogue(self) -> Catalogue:
        return self._connection.catalogue()

    @cached_property
    def _choice(self) -> ModelChoice:
        """All of `call`'s reads of one chemistry get one model, which is logged once."""
        return self._new_choice(self._catalogue, None)

    def _new_choice(self, catalogue: Catalogue, reviser: Reviser | None) -> ModelChoice:
        wanted = None if self._model is None else str(self._model)
        if self._path:  # The private server has made that model its default.
            wanted = next(offer.card.name for offer in catalogue.offers if offer.is_default)
        catalogue = reviser.second_opinions() if reviser and not wanted else catalogue
        return ModelChoice(catalogue, wanted, self._ignore_chemistry, self._connection.catalogue)

    def _calling(
        self,
        catalogue: Catalogue,
        chain: Chain,
        revise: Revise | None,
        choice: ModelChoice | None = None,
    ) -> Calling:
        reviser = Reviser(revise, catalogue) if revise else None
        names = chain.steps.modified_bases
        return Calling(
            self._connection,
            self._retry_s,
            min(max(catalogue.window_samples, 1), _MAX_WINDOW_SAMPLES),
            choice or self._new_choice(catalogue, reviser),
            chain,
            reviser,
            Modifier(names, catalogue, self._connection.catalogue) if names else None,
        )


def process_calls(
    inputs: Inputs,
    output: str | Path | None = None,
    *,
    summary: str | Path | None = None,
    report: str | Path | None = None,
    emit: Literal["sam", "fastq"] | None = None,
    fastq_tags: bool = False,
    force: bool = False,
    progress: Progress | None = None,
    steps: Steps = _USUAL,
    select: Selection = _ALL,
) -> Totals:
    """Run the steps on BAM, SAM or FASTQ files, with no server.

    With no `output`, the summary and the report are of the calls as they are, untrimmed.
    """
    if steps.modified_bases:
        raise UsageError("--modified-bases needs signal, and the input holds calls")
    if output is None:
        output, emit, steps = os.devnull, "fastq", replace(steps, trim=False)
    paths = as_paths(_listed(inputs))
    chosen = plan(OutputOptions(output, summary, False, force, emit, fastq_tags, report))
    _refuse_to_replace(paths, chosen)
    files = [path for path in find_call_inputs(paths) if not chosen.may_replace(path)]
    if not files:
        raise UsageError(f"no BAM, SAM or FASTQ file to read in {', '.join(map(str, paths))}")
    steps, selector = _for_output(steps, chosen, None), Selector(select)
    with open_job(chosen, _start(paths, chosen, steps, selector, {}), None) as past:
        job = FileJob(past, ExistingCalls(Chain(steps)), selector, progress)
        return job.run([Round(files)], chosen)


def read_files(inputs: Inputs) -> Iterator[Read]:
    """Yield the reads in files and folders. A damaged file raises BadFileError."""
    for path in find_files(_listed(inputs)):
        yield from read_file(path)


def _start(
    paths: list[Path], chosen: Plan, steps: Steps, selector: Selector, more: dict[str, Any]
) -> Start:
    _refuse_to_replace([*steps.files, *selector.files], chosen)
    options = chosen.options
    settings = {
        "input": [str(path.resolve()) for path in paths],
        "--summary": options.summary and str(Path(options.summary).resolve()),
        "--report": options.report and str(Path(options.report).resolve()),
        "--emit-moves": options.emit_moves,
        "--fastq-tags": options.fastq_tags,
        "the format": chosen.format,
    }
    for part in selector.settings(), steps.settings(), more:
        settings |= {option: value for option, value in part.items() if value is not None}
    return Start(settings, shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]]))


def _refuse_to_replace(inputs: Iterable[Path], chosen: Plan) -> None:
    if path := next(filter(chosen.may_replace, inputs), None):
        raise UsageError(f"{path} cannot be both an input and an output")


def _for_output(steps: Steps, chosen: Plan, revise: Revise | None) -> Steps:
    if steps.reference is None or chosen.format in ("bam", "sam") or chosen.tables:
        return steps
    if revise and revise.reference:
        return replace(steps, reference=None, mm2_opts="")
    raise UsageError(f"{chosen.format.upper()} cannot hold alignments; write BAM or SAM")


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
