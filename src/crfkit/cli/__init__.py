"""The command line."""

from crfkit.cli.process import main

__all__ = ["main"]
