"""The mask for labels on words, where a network reads pieces of words."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from crfkit.errors import InputError


def first_piece_mask(word_ids: Any) -> Tensor:
    """True at the first piece of each word, and False at later pieces, special tokens and padding.

    `word_ids` has each piece's word, with None or a negative number for none: a list for one row,
    a list of such rows, or a tensor. A Hugging Face tokenizer's padded output will do too.
    """
    if getattr(word_ids, "encodings", None) is not None:
        is_batch = torch.as_tensor(word_ids["input_ids"][:1]).ndim == 2
        rows = [encoding.word_ids for encoding in word_ids.encodings]
        word_ids = rows if is_batch else rows[0]
    if not isinstance(word_ids, Tensor):
        try:
            ids = np.array(word_ids, float)  # None becomes NaN.
            word_ids = torch.from_numpy(np.nan_to_num(ids, nan=-1))
        except (TypeError, ValueError) as error:
            raise InputError(f"word_ids must be rows of one length, so pad them: {error}") from None
    before = torch.cat([torch.full_like(word_ids[..., :1], -1), word_ids[..., :-1]], -1)
    is_first: Tensor = (word_ids >= 0) & (word_ids != before)
    return is_first
