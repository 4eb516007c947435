"""Minimisers over a flat weight vector."""

from crfkit.optimize.lbfgs import Iterate, minimize

__all__ = ["Iterate", "minimize"]
