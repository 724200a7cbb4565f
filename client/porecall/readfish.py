"""A basecaller plugin for readfish. docs/adaptive-sampling.md shows how to name it there."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import DTypeLike
from readfish.plugins.abc import CallerABC
from readfish.plugins.utils import Result

from porecall.access import remote_server
from porecall.address import DEFAULT_PORT
from porecall.choice import ModelChoice
from porecall.connection import Connection, Offer
from porecall.errors import UsageError
from porecall.live import TIMEOUT_S, LiveCaller
from porecall.reads import UNCLASSIFIED, Outcome, Read, Run
from porecall.steps.barcodes import Barcoder
from porecall.steps.matching import encode_ends
from porecall.writers.entry import quality_letters

#: Each key of the TOML table, with its types.
_KEYS: dict[str, tuple[type, ...]] = {
    "server": (str,),
    "access": (str,),
    "insecure": (bool,),
    "model": (str,),
    "ignore_chemistry": (bool,),
    "kit_name": (str,),
    "timeout_s": (float, int),
}
_MAX_TIMEOUT_S = 600


class Caller(CallerABC):
    """`readfish targets` gives `run_information` and `sample_rate`. `validate` gives neither."""

    def __init__(
        self,
        debug_log: str | None = None,
        run_information: Any = None,
        sample_rate: int | None = None,
        **settings: Any,
    ) -> None:
        self._settings = settings
        self.validate()
        self._run = _run_of(run_information, sample_rate or 0)
        kit_name = settings.get("kit_name")
        self._barcoder = Barcoder(kit_name, None, False, None) if kit_name else None
        server = settings.get("server", f"localhost:{DEFAULT_PORT}")
        endpoint = remote_server(server, settings.get("access"), settings.get("insecure", False))
        self._model: Offer | None = None
        self._live: LiveCaller | None = None
        self._held = ExitStack()
        with self._held:  # It lets go only if something here fails.
            self._connection = self._held.enter_context(closing(Connection(endpoint)))
            is_lenient = settings.get("ignore_chemistry", False) or not sample_rate
            catalogue = self._connection.catalogue()
            self._choice = ModelChoice(catalogue, settings.get("model"), is_lenient)
            self._debug = self._held.enter_context(_open_log(debug_log))
            if sample_rate:
                self._start()
            self._held = self._held.pop_all()

    def validate(self) -> None:
        for key, value in self._settings.items():
            if key not in _KEYS:
                raise UsageError(f"porecall has no setting {key!r}, only {', '.join(_KEYS)}")
            if type(value) not in _KEYS[key]:
                raise UsageError(f"{key} must be a {_KEYS[key][0].__name__}, and is {value!r}")
        if not 0 < self._settings.get("timeout_s", TIMEOUT_S) <= _MAX_TIMEOUT_S:
            raise UsageError(f"timeout_s must be above 0, and at most {_MAX_TIMEOUT_S}")

    def basecall(
        self,
        chunks: Iterable[tuple[int, Any]],
        signal_dtype: DTypeLike,
        daq_values: Mapping[int, Any],
    ) -> Iterator[Result]:
        """Yield one result for each chunk. One that could not be called has no bases."""
        live = self._live or self._start()
        reads = [self._read(channel, data, signal_dtype, daq_values) for channel, data in chunks]
        for outcomes in live.call(reads):
            for outcome, name in zip(outcomes, self._barcodes(outcomes), strict=True):
                read, (record,) = outcome.read, outcome.records
                bases = record.call.bases if record.call else ""
                if self._debug and record.call:
                    title = f"@{read.read_id} ch={read.channel}"
                    print(
                        title,
                        bases,
                        "+",
                        quality_letters(record.call.qualities),
                        sep="\n",
                        file=self._debug,
                    )
                yield Result(read.channel, read.read_id, bases, barcode=name, basecall_data=record)

    def describe(self) -> str:
        model = self._model.card.name if self._model else self._settings.get("model")
        lines = [
            f"Basecalling with porecall, on {self._connection.endpoint}:",
            f"model: {model or 'to be chosen from the flow cell and kit'}",
            f"barcodes: {self._barcoder.kit_name if self._barcoder else 'none'}",
        ]
        return "\n\t- ".join(lines)

    def disconnect(self) -> None:
        self._held.close()

    def _start(self) -> LiveCaller:
        self._model = self._choice.for_run(self._run)
        timeout_s = self._settings.get("timeout_s", TIMEOUT_S)
        self._live = LiveCaller(self._connection, self._model, timeout_s)
        return self._held.enter_context(closing(self._live))

    def _read(self, channel: int, data: Any, dtype: DTypeLike, daq: Mapping[int, Any]) -> Read:
        signal = np.frombuffer(data.raw_data, dtype)
        if signal.dtype.kind == "f":  # MinKNOW has calibrated it.
            return replace(Read.from_picoamps(data.id, signal, self._run), channel=channel)
        offset, scale = daq[channel].offset, daq[channel].scaling
        return Read(data.id, signal.astype(np.int16, copy=False), self._run, offset, scale, channel)

    def _barcodes(self, outcomes: Sequence[Outcome]) -> Sequence[str | None]:
        if not self._barcoder:
            return [None] * len(outcomes)
        found = {}
        if calls := [call for outcome in outcomes for call in outcome.calls]:
            ends, runs = encode_ends([call.bases for call in calls]), [self._run] * len(calls)
            found = dict(zip(calls, self._barcoder.classify(calls, ends, runs)[0], strict=True))
        return [(found[one.calls[0]] if one.calls else UNCLASSIFIED).name for one in outcomes]


def _open_log(path: str | None) -> AbstractContextManager[TextIO | None]:
    return Path(path).open("a", buffering=1, encoding="utf-8") if path else nullcontext()


def _run_of(information: Any, sample_rate_hz: int) -> Run:
    """From MinKNOW's `ProtocolRunInfo`."""
    if information is None:
        return Run(sample_rate_hz)
    cell, tags = information.flow_cell, information.meta_info.tags
    tagged_kit = tags["kit"].string_value if "kit" in tags else ""
    return Run(
        sample_rate_hz,
        flow_cell_code=cell.user_specified_product_code or cell.product_code,
        kit=tagged_kit or information.user_info.kit_info.sequencing_kit,
        run_id=information.run_id,
    )
