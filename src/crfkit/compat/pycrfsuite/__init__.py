"""python-crfsuite's interface. Models are written and read in CRFsuite's format."""

from crfkit.compat.pycrfsuite.items import ItemSequence
from crfkit.compat.pycrfsuite.tagger import Tagger
from crfkit.compat.pycrfsuite.trainer import BaseTrainer, Trainer

__all__ = ["CRFSUITE_VERSION", "BaseTrainer", "CRFSuiteError", "ItemSequence", "Tagger", "Trainer"]

CRFSUITE_VERSION = "0.12.2"


class CRFSuiteError(Exception):
    """For code that catches it. Bad data raises `crfkit.InputError`, which is a ValueError."""
