"""The vendor's published models, and which of them a name or Dorado's shorthand means."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from porecall.chemistry import CHEMISTRIES, chemistry_of, describe
from porecall.errors import BadFileError, UsageError
from porecall.reads import Run
from porecall.shorthand import can_mean, parse_version
from porecall_export.dorado_config import chemistry_of_name

log = logging.getLogger(__name__)

_FILE = Path(__file__).with_name("catalogue.txt")
_NAME = re.compile(r"(?P<caller>.+?_(?P<tier>[a-z]+)@v[\d.]+)(?:_(?P<modification>.+)@v[\d.]+)?")
_SEE_LIST = "see `basecall-models download --list`"


@dataclass(frozen=True)
class Published:
    name: str
    #: Of its zip.
    sha256: str
    chemistry: str
    #: The basecalling model that a modified-base model belongs to.
    caller: str | None
    #: What shorthand calls it: a tier, or modifications.
    kind: str
    version: tuple[int, int, int]


def published() -> list[Published]:
    models = []
    for line in _FILE.read_text().splitlines():
        if not line.startswith("#"):
            sha256, name = line.split()
            parts = _NAME.fullmatch(name)
            assert parts, name
            chemistry = chemistry_of_name(parts["caller"]).name
            caller = parts["caller"] if parts["modification"] else None
            kind = parts["modification"] or parts["tier"]
            version = parse_version(name.rpartition("@v")[2])
            models.append(Published(name, sha256, chemistry, caller, kind, version))
    return models


def resolve(text: str, chemistries: Iterable[str] = ()) -> list[Published]:
    """A model, and after commas its modified-base models. Shorthand gives each chemistry's."""
    models, found = published(), []
    first, *others = (part.strip() for part in text.split(","))
    for chemistry in list(chemistries) or [CHEMISTRIES[0].name]:
        caller = _in_full(first, models) or _caller(first, chemistry, models)
        found += [caller, *(_modification(name, caller, models) for name in others if name)]
    return found


def search(text: str, models: list[Published]) -> list[Published]:
    """All that a name can mean, in any version. After commas come modified-base models."""
    first, *others = (part.strip() for part in text.split(","))
    found = _matching(first, models)
    if others := [part for part in others if part]:
        own = [one for part in others for one in _matching(part, models)]
        own = [one for one in own if any(one.caller == caller.name for caller in found)]
        found = [caller for caller in found if any(one.caller == caller.name for one in own)] + own
    if not found:
        raise UsageError(f"there is no model {text!r} to download; {_SEE_LIST}")
    return found


def chemistry_named(text: str) -> str:
    """A chemistry's name, or a part of it that only one has, such as rna004."""
    names = [chemistry.name for chemistry in CHEMISTRIES]
    if len(fitting := [name for name in names if text.strip().lower() in name]) != 1:
        raise UsageError(f"--chemistry {text!r} must name one of {', '.join(fitting or names)}")
    return fitting[0]


def chemistries_in(reads: Path) -> list[str]:
    """Going by each file's first read. In a run that is going on, the last file has none yet."""
    from porecall.readers import find_files, read_file

    runs: list[Run] = []
    for path in find_files([reads]):
        try:
            runs += [read.run for read in islice(read_file(path), 1)]
        except BadFileError as error:
            log.warning("passing over %s", error)
    if not (found := sorted({name for run in runs if (name := chemistry_of(run))})):
        cause = f"its reads are of {describe(runs[0])}" if runs else "it has no reads"
        raise UsageError(f"{reads} does not tell the chemistry: {cause}; use --chemistry")
    return found


def _caller(text: str, chemistry: str, models: list[Published]) -> Published:
    callers = [model for model in models if not model.caller]
    fitting = _matching(text, callers)
    if own := [model for model in fitting if model.chemistry == chemistry]:
        return max(own, key=lambda model: model.version)
    if fitting:
        others = " or ".join(sorted({model.chemistry for model in fitting}))
        raise UsageError(f"there is no {text} for {chemistry}; it needs --chemistry {others}")
    own = [model for model in callers if model.chemistry == chemistry]
    names = {name for one in own for name in (one.name, one.name.rpartition("_")[2], one.kind)}
    near = "".join(f"did you mean {name}? If not, " for name in get_close_matches(text, names, 1))
    raise UsageError(
        f"there is no model {text!r} to download; {near}{_SEE_LIST}. For a newer one, use "
        "`dorado download` and then `basecall-models import`"
    )


def _modification(text: str, caller: Published, models: list[Published]) -> Published:
    fitting = _matching(text, models)
    if own := [model for model in fitting if model.caller == caller.name]:
        return max(own, key=lambda model: model.version)
    kinds = sorted({model.kind for model in models if model.caller == caller.name})
    callers = sorted({m.caller for m in fitting if m.caller and m.chemistry == caller.chemistry})
    raise UsageError(
        f"there is no modified-base model {text!r} for {caller.name}, which has "
        f"{', '.join(kinds) or 'none'}; "
        + (f"there is one for {', '.join(callers)}" if callers else _SEE_LIST)
    )


def _in_full(text: str, models: list[Published]) -> Published | None:
    return next((model for model in models if model.name.lower() == text.lower()), None)


def _matching(text: str, models: list[Published]) -> list[Published]:
    if named := _in_full(text, models):
        return [named]
    text = re.sub("^auto", "hac", text.lower())
    return [model for model in models if can_mean(text, model.kind, model.version)]
