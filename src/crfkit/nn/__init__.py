"""PyTorch modules. They need the extra `torch`."""

from crfkit.errors import require

require("torch", "torch", __name__)

from crfkit.nn.chain.layer import CRF, Labellings  # noqa: E402
from crfkit.nn.chain.masks import first_piece_mask  # noqa: E402

__all__ = ["CRF", "Labellings", "first_piece_mask"]
