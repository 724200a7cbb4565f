"""Simulates R9.4.1 reads. The library is in `reads`; this adds the commands to basecall-train."""

from porecall_models.simulate.commands import add_command

__all__ = ["add_command"]
