"""The `priorseg` command: argument handling only."""

from priorseg.cli.commands import main

__all__ = ["main"]
