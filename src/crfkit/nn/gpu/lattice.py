"""The dense CRF's one kernel. Splatting, blurring and slicing are each a sparse product."""

import triton
import triton.language as tl


@triton.jit
def product(
    values,
    starts,
    sources,
    weights,
    out,
    n_rows,
    n_channels,
    ROWS: tl.constexpr,
    TERMS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    """out[r] = sum of weights[i] values[sources[i]], for i from starts[r] to starts[r + 1]"""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    channels = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    is_row, is_channel = rows < n_rows, channels < n_channels
    firsts, lasts = tl.load(starts + rows, is_row, 0), tl.load(starts + rows + 1, is_row, 0)
    total = tl.zeros((ROWS, CHANNELS), out.dtype.element_ty)
    for done in range(0, tl.max(lasts - firsts, 0).to(tl.int32), TERMS):
        terms = firsts[:, None] + done + tl.arange(0, TERMS)[None, :]
        is_term = terms < lasts[:, None]
        cells = (
            tl.load(sources + terms, is_term, 0)[:, :, None] * n_channels + channels[None, None, :]
        )
        heard = tl.load(values + cells, is_term[:, :, None] & is_channel[None, None, :], 0.0)
        total += tl.sum(tl.load(weights + terms, is_term, 0.0)[:, :, None] * heard, 1)
    tl.store(
        out + rows[:, None] * n_channels + channels[None, :],
        total,
        is_row[:, None] & is_channel[None, :],
    )
