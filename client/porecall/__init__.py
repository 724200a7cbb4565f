"""The porecall client: reads in, calls out."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "BadFileError",
    "Basecaller",
    "Call",
    "ModelCard",
    "ModelError",
    "Outcome",
    "PorecallError",
    "Read",
    "Record",
    "Revise",
    "Run",
    "Selection",
    "ServerError",
    "State",
    "Steps",
    "Totals",
    "UsageError",
    "process_calls",
    "read_files",
]

if TYPE_CHECKING:
    from porecall.api import Basecaller, process_calls, read_files
    from porecall.card import ModelCard
    from porecall.errors import BadFileError, ModelError, PorecallError, ServerError, UsageError
    from porecall.reads import Call, Outcome, Read, Record, Run, State
    from porecall.revising.reviser import Revise
    from porecall.steps.chain import Steps
    from porecall.steps.selection import Selection
    from porecall.totals import Totals


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` need not wait for NumPy and gRPC."""
    if name in __all__:
        for module in ("errors", "reads", "api"):
            if found := getattr(importlib.import_module(f"porecall.{module}"), name, None):
                return found
    raise AttributeError(f"module 'porecall' has no attribute {name!r}")
