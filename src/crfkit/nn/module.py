"""The base of crfkit's layers, which keeps their parameters set under Hugging Face's loader."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import nn

_FLAG = "_is_hf_initialized"


class Layer(nn.Module, ABC):
    """`from_pretrained` builds a model on the meta device, and gives uninitialised memory to each
    parameter that the checkpoint lacks. It then asks each module for `_FLAG`, and initialises only
    the kinds that it knows. So that question is a layer's one chance to set such parameters."""

    _replaced: frozenset[str] = frozenset()

    @abstractmethod
    def reset_parameters(self) -> None:
        """Give every parameter its first value."""

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        if (before := self._parameters.get(name)) is not None and before.is_meta:
            self._replaced |= {name}
        super().register_parameter(name, param)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._replaced = frozenset()

    @property
    def _is_hf_initialized(self) -> bool:
        own = dict(self.named_parameters(recurse=False))
        unset = {name for name in self._replaced if not getattr(own[name], _FLAG, False)}
        if unset:
            with torch.no_grad():
                kept = {name: own[name].clone() for name in own.keys() - unset}
                self.reset_parameters()
                for name, values in kept.items():
                    own[name].copy_(values)
        self._replaced = frozenset()
        return bool(self.__dict__.get(_FLAG))

    @_is_hf_initialized.setter
    def _is_hf_initialized(self, value: bool) -> None:
        self.__dict__[_FLAG] = value
