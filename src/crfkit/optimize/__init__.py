"""Minimisers over a flat weight vector."""

from crfkit.optimize.lbfgs import Iterate, minimize, penalty

__all__ = ["Iterate", "minimize", "penalty"]
