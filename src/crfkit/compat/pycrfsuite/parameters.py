"""CRFsuite's training parameters, and the settings that they come to."""

import contextlib
import math
from typing import Any

from crfkit.errors import InputError
from crfkit.models.settings import Settings, Variant

SGD_EPOCHS = 50
"""The most that l2sgd runs. Its rate falls to 0 over them, so it needs no test of convergence."""

ALIASES = {"averaged-perceptron": "ap", "passive-aggressive": "pa"}
FEATURES = {
    "feature.minfreq": 0.0,
    "feature.possible_states": False,
    "feature.possible_transitions": False,
}
_EPOCHS = {"max_iterations": 100, "epsilon": 0.0}
DEFAULTS: dict[str, dict[str, Any]] = {
    "lbfgs": {
        "c1": 0.0,
        "c2": 1.0,
        "max_iterations": 2**31 - 1,
        "num_memories": 6,
        "epsilon": 1e-5,
        "period": 10,
        "delta": 1e-5,
        "linesearch": "MoreThuente",
        "max_linesearch": 20,
    },
    "l2sgd": {
        "c2": 1.0,
        "max_iterations": 1000,
        "period": 10,
        "delta": 1e-6,
        "calibration.eta": 0.1,
        "calibration.rate": 2.0,
        "calibration.samples": 1000.0,
        "calibration.candidates": 10,
        "calibration.max_trials": 20,
    },
    "ap": _EPOCHS,
    "pa": {"type": 1, "c": 1.0, "error_sensitive": True, "averaging": True, **_EPOCHS},
    "arow": {"variance": 1.0, "gamma": 1.0, **_EPOCHS},
}
MEANINGS = {
    "feature.minfreq": "Leave out features that occur fewer times than this.",
    "feature.possible_states": "Give weights to (attribute, label) pairs that the data lacks.",
    "feature.possible_transitions": "Give weights to transitions that the data lacks.",
    "c1": "The L1 penalty.",
    "c2": "The L2 penalty.",
    "max_iterations": "The most iterations or epochs.",
    "epsilon": "Stop once the gradient's relative norm, or an epoch's mean loss, is this small.",
    "delta": "lbfgs stops within ten times this relative distance of the optimum.",
    "type": "Passive-aggressive with no slack (0), a linear one (1) or a quadratic one (2).",
    "c": "The aggressiveness of types 1 and 2.",
    "error_sensitive": "Ask for a margin of the root of the number of wrong labels, and not of 1.",
    "averaging": "Average the weights over all updates.",
    "variance": "Each weight's first variance.",
    "gamma": "What an update's change in the weights costs, against its loss.",
}
NO_EFFECT = "It has no effect: crfkit's optimiser chooses this itself."


def cast(name: str, value: Any, default: Any) -> Any:
    """A value, or its spelling, in the type of the default."""
    if isinstance(default, str):
        return str(value)
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(value)):
            return type(default)(number if isinstance(default, float) else int(number))
    raise InputError(f"the parameter {name} must be a number, not {value!r:.40}")


def settings_for(algorithm: str, values: dict[str, Any]) -> Settings:
    least, limit = values["feature.minfreq"], values["max_iterations"]
    own: dict[str, Any] = {name: values.get(name, 0.0) for name in ("c1", "c2")}
    if min(values.get("c", 1), values.get("gamma", 1)) <= 0:
        raise InputError("the parameters c and gamma must be above 0")
    if algorithm == "lbfgs":
        own["tolerance"], limit = 10 * values["delta"], limit or None
    elif algorithm == "l2sgd":
        limit = min(limit, SGD_EPOCHS)
    elif algorithm == "pa":
        own["aggressiveness"] = values["c"] if values["type"] == 1 else 1e12
        slack = 0.5 / values["c"] if values["type"] == 2 else 0.0
        own["variant"] = Variant(slack, values["error_sensitive"], values["averaging"])
    elif algorithm == "arow":  # The updates depend on the two through their ratio alone.
        own["variance"] = values["variance"] / values["gamma"]
        own["variant"] = Variant(is_averaged=False)
    return Settings(
        scheme=None,
        start_end=False,
        algorithm=algorithm,
        max_iterations=limit,
        min_count=max(1, math.ceil(least)),
        # A pair that the data lacks occurs 0 times, which a minimum then rules out.
        all_possible_states=values["feature.possible_states"] and least <= 0,
        all_possible_transitions=values["feature.possible_transitions"] and least <= 0,
        **own,
    )
