"""The model files of CRFsuite, CRF++ and Wapiti. `docs/migration.md` says what is checked."""

import struct
from collections.abc import Callable

from crfkit.errors import InputError
from crfkit.formats.foreign import crfpp, crfsuite, wapiti
from crfkit.formats.foreign.model import ForeignModel, UnsupportedModelError

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_READERS: dict[bytes, tuple[str, Callable[[bytes, str], ForeignModel]]] = {
    crfsuite.MAGIC: ("CRFsuite", crfsuite.read),
    b"d\0\0\0\0\0\0\0": ("CRF++", crfpp.read_binary),
    b"version:": ("CRF++", crfpp.read_text),
    b"#mdl#": ("Wapiti", wapiti.read),
}


def is_foreign(start: bytes) -> bool:
    return start.removeprefix(_BYTE_ORDER_MARK).startswith(tuple(_READERS))


def read_foreign(data: bytes, encoding: str = "utf-8") -> ForeignModel:
    """`encoding` is that of the text that the model was trained on."""
    data = data.removeprefix(_BYTE_ORDER_MARK)
    tool, read = next(_READERS[magic] for magic in _READERS if data.startswith(magic))
    try:
        return read(data, encoding)
    except UnicodeError:
        raise InputError(
            f"this {tool} model is damaged, or was not trained on {encoding} text: "
            "name its encoding to `crfkit convert --encoding` or to `crfkit.load`"
        ) from None
    except UnsupportedModelError:
        raise
    except InputError as error:
        raise InputError(f"this {tool} model is truncated or damaged: {error}") from None
    except (IndexError, struct.error):
        raise InputError(f"this {tool} model is truncated or damaged: a part is missing") from None
