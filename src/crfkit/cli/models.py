"""Each kind of tagger that `train` makes, the options that it takes, and the settings they give."""

import enum
import logging
from pathlib import Path
from typing import Any

from typer import Context

from crfkit.errors import InputError
from crfkit.models.labels import MAX_LABELS
from crfkit.models.settings import BY_LIKELIHOOD, MarkovSettings, NetworkSettings, Settings
from crfkit.models.tagger import Tagger

_log = logging.getLogger("crfkit")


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


def _check_option(kind: Kind, algorithm: str, name: str, flag: str) -> None:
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


def was_typed(context: Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _transition(flag: str, text: str, form: str) -> tuple[tuple[str, ...], list[float]]:
    parts = text.split()
    try:
        if len(parts) == len(form.split()):
            return tuple(parts[:2]), list(map(float, parts[2:]))
    except ValueError:
        pass
    raise InputError(f"{flag} takes '{form}', in quotes, not {text!r:.60}")


def typed_settings(context: Context, kind: Kind) -> dict[str, Any]:
    """The options of a model that the user typed, as its settings have them."""
    typed: dict[str, Any] = {}
    for option in context.command.params:
        name = str(option.name)
        if any(name in names for names in OPTIONS.values()) and was_typed(context, name):
            _check_option(kind, context.params["algorithm"], name, option.opts[0])
            typed[name] = context.params[name]
    if "folds" in typed and (not typed.get("search") or context.params["dev"]):
        raise InputError("--folds is an option of a --search with no --dev")
    waits = context.params["dev"] or (kind == Kind.HMM and typed.get("partial"))
    if "patience" in typed and (typed.get("search") or not waits):
        _log.warning("--patience does nothing: it is for --dev, with no --search.")
    if not typed.get("search") and any(len(typed.get(name, ())) > 1 for name in ("c1", "c2")):
        raise InputError("several values of --c1 or --c2 are for --search")
    forbidden, pinned = (typed.get(f"{x}_transitions", ()) for x in ("forbidden", "pinned"))
    typed["forbidden_transitions"] = [_transition("--forbid", x, "FROM TO")[0] for x in forbidden]
    pins = (_transition("--pin", text, "FROM TO WEIGHT") for text in pinned)
    typed["pinned_transitions"] = {pair: weight for pair, (weight,) in pins}
    typed.pop("template", None)
    if typed.get("search") and (others := typed.keys() & STREAMING):
        raise InputError(
            f"a --search holds its corpus in memory, and takes no --{min(others)}".replace("_", "-")
        )
    if "memory" in typed:
        typed["memory"] *= 1e9
    return typed | {name: typed[name][-1] for name in ("c1", "c2") if name in typed}


def respelled(typed: dict[str, Any], gold: Any, earlier: Tagger | None) -> dict[str, Any]:
    """With transitions named as the labels are: JSON's 1 is an option's "1"."""
    names = getattr(gold, "labelled", gold).names if gold else []
    spellings = {str(name): name for name in [*names, *(earlier.labels if earlier else ())]}
    if names and all(type(name) is int for name in names):  # Later sequences may have more.
        spellings = {str(number): number for number in range(MAX_LABELS)} | spellings

    def spelled(pair: tuple[str, ...]) -> tuple[Any, ...]:
        return tuple(spellings.get(name, name) for name in pair)

    return typed | {
        "forbidden_transitions": list(map(spelled, typed["forbidden_transitions"])),
        "pinned_transitions": {spelled(p): w for p, w in typed["pinned_transitions"].items()},
    }


def template_setting(template: str | None) -> dict[str, Any]:
    """An option names a file, and is never a template's text."""
    return (
        {}
        if template is None
        else {"template": template if template == "default" else Path(template)}
    )


def check_markov(context: Context, with_labels: bool) -> None:
    """Which of an HMM's options apply depends on how it is to learn."""
    idle: tuple[str, ...]
    if with_labels and not context.params["partial"]:
        idle, reason = (
            ("max_iterations", "tolerance", "patience"),
            "with labels, an HMM only counts",
        )
    else:
        idle, reason = ("scheme",) * (not with_labels), "no labels are read"
    for option in context.command.params:
        if option.name in idle and was_typed(context, option.name):
            _log.warning(f"{option.opts[0]} does nothing: {reason}.")
