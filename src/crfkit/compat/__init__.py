"""The interfaces of python-crfsuite, sklearn-crfsuite, pytorch-crf and pydensecrf, on crfkit."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from crfkit.errors import InputError

ADAPTERS = ("pycrfsuite", "sklearn_crfsuite", "torchcrf", "pydensecrf")


class _Aliases(MetaPathFinder, Loader):
    """Imports an adapter only when its name is asked for, since two of them are slow to load."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name.partition(".")[0] in self.names and (own := find_spec(f"{__name__}.{name}")):
            return ModuleSpec(name, self, origin=own.origin)
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(f"{__name__}.{module.__name__}")


_aliases = _Aliases()


def install(*names: str) -> None:
    """Make later imports of these packages, or of all four, give crfkit's adapters.

    It holds for this process, whether the originals are installed or not. Code that has already
    imported one of them keeps it.
    """
    for name in set(names) - set(ADAPTERS):
        raise InputError(f"the adapters are {', '.join(ADAPTERS)}, not {name!r:.40}")
    new = set(names or ADAPTERS) - _aliases.names
    for name in [name for name in list(sys.modules) if name.partition(".")[0] in new]:
        del sys.modules[name]
    _aliases.names |= new
    if _aliases not in sys.meta_path:
        sys.meta_path.insert(0, _aliases)


def __getattr__(name: str) -> ModuleType:
    if name in ADAPTERS:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
