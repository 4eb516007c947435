"""pydensecrf's interface."""

from crfkit.compat.pydensecrf import densecrf, eigen, utils

__all__ = ["densecrf", "eigen", "utils"]
