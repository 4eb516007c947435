"""Minimisers over a flat weight vector."""

from crfkit.optimize.lbfgs import Iterate, Snapshot, Step, minimize, norm, penalty

__all__ = ["Iterate", "Snapshot", "Step", "minimize", "norm", "penalty"]
