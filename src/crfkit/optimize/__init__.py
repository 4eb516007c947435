"""Minimisers over a flat weight vector."""

from crfkit.optimize.lbfgs import Iterate, Step, minimize, norm, penalty

__all__ = ["Iterate", "Step", "minimize", "norm", "penalty"]
