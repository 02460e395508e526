"""The command line."""

from sizesolver.cli.commands import main

__all__ = ["main"]
