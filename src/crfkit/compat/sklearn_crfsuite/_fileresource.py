"""An estimator's model, which is kept in memory and has a file only when one is asked for."""

import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

_DATA = "__FILE_RESOURCE_DATA__"  # The key in sklearn-crfsuite's pickles.


def _remove(name: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves it to the parent.
        Path(name).unlink(missing_ok=True)


class FileResource:
    def __init__(self, filename: Any = None, keep_tempfiles: bool = False) -> None:
        self._name, self.auto, self.keep_tempfiles = filename, filename is None, keep_tempfiles
        self.data: bytes | None = None

    @property
    def name(self) -> Any:
        """The model's file, or None if there is no model."""
        if self._name is None and self.data is not None:
            with tempfile.NamedTemporaryFile(
                prefix="model", suffix=".crfsuite", delete=False
            ) as file:
                if not self.keep_tempfiles:
                    weakref.finalize(self, _remove, file.name, os.getpid())
                file.write(self.data)
            self._name = file.name
        return self._name

    @name.setter
    def name(self, filename: Any) -> None:
        self._name, self.auto, self.data = filename, filename is None, None

    def read(self) -> bytes | None:
        if self.data is None and self._name is not None:
            self.data = Path(self._name).read_bytes()
        return self.data

    def __getstate__(self) -> dict[str, Any]:
        name = None if self.auto else self._name
        data = self.read() if name and os.path.isfile(name) else self.data
        return {"name": name, "keep_tempfiles": self.keep_tempfiles, _DATA: data}

    def __setstate__(self, state: dict[str, Any]) -> None:
        FileResource.__init__(self, state["name"], state["keep_tempfiles"])
        self.data = state.get(_DATA)
