"""Each kind of tagger that `train` makes: the options that it takes, and how it is trained."""

import enum
from typing import Any

from crfkit.errors import InputError
from crfkit.models import training
from crfkit.models.settings import BY_LIKELIHOOD, MarkovSettings, NetworkSettings, Settings
from crfkit.models.tagger import Tagger


class Kind(enum.StrEnum):
    CRF = "crf"
    MEMM = "memm"
    MAXENT = "maxent"
    HMM = "hmm"
    BILSTM_CRF = "bilstm-crf"


STREAMING = {"memory", "checkpoint", "checkpoint_seconds", "resume", "scheduler"}
_LOG_LINEAR = {
    *STREAMING,
    *("c1", "c2", "template", "all_possible_states", "min_count", "max_iterations", "tolerance"),
    *("patience", "random_state", "warm_start", "update", "search", "folds", "buckets"),
}
_MEMM = _LOG_LINEAR | {
    *("scheme", "start_end", "all_possible_transitions", "algorithm"),
    *("forbidden_transitions", "pinned_transitions"),
}
OPTIONS = {
    Kind.CRF: _MEMM | {"aggressiveness", "variance", "partial"},
    Kind.MEMM: _MEMM,
    Kind.MAXENT: _LOG_LINEAR,
    Kind.HMM: {*MarkovSettings.__dataclass_fields__, "warm_start", "partial", "unlabelled"},
    Kind.BILSTM_CRF: set(NetworkSettings.__dataclass_fields__),
}
_ALGORITHMS_OF = {
    "c1": BY_LIKELIHOOD,
    "c2": BY_LIKELIHOOD,
    "tolerance": ("lbfgs",),
    "scheduler": ("lbfgs",),
    "aggressiveness": ("pa",),
    "variance": ("arow",),
}


def check_option(kind: Kind, algorithm: str, name: str, flag: str) -> None:
    """An option that this model would ignore is an error."""
    if name not in OPTIONS[kind]:
        owners = ", ".join(other for other in Kind if name in OPTIONS[other])
        raise InputError(f"{flag} is an option of --model {owners}")
    if algorithm not in (algorithms := _ALGORITHMS_OF.get(name, (algorithm,))):
        raise InputError(f"{flag} is an option of --algorithm {', '.join(algorithms)}")


def settings_for(kind: Kind, values: dict[str, Any]) -> Any:
    form: Any = {Kind.HMM: MarkovSettings, Kind.BILSTM_CRF: NetworkSettings}.get(kind, Settings)
    values = values | {"kind": kind.value}
    return form(**{name: values[name] for name in values.keys() & form.__dataclass_fields__})


def train(
    settings: Any, X: Any, y: Any, weights: Any, dev: Any, earlier: Tagger | None
) -> training.Training:
    """One of the kinds that hold their corpus in memory."""
    if isinstance(settings, NetworkSettings):
        from crfkit.nn.bilstm import training as network

        return network.train(settings, X, y, weights, dev)
    from crfkit.models.hmm import training as markov

    start: Any = earlier
    return markov.train(settings, X, y, weights, dev, start)
