"""The convolutional CRF's kernels, which read each neighbour where it lies.

Values are (images, channels, cells) and a table is (images, offsets, cells). Cells form a grid on
three axes, and offsets a centred window on it, both in C order.
"""

import triton
import triton.language as tl


@triton.jit
def _neighbours(cells, offset, grid, sides, dilations):
    """The cells at this offset from those, and whether each is in the grid."""
    depth, height, width = grid
    along_x = (offset % sides[2] - sides[2] // 2) * dilations[2]
    along_y = (offset // sides[2] % sides[1] - sides[1] // 2) * dilations[1]
    along_z = (offset // (sides[2] * sides[1]) - sides[0] // 2) * dilations[0]
    x, y, z = (
        cells % width + along_x,
        cells // width % height + along_y,
        cells // (width * height) + along_z,
    )
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height) & (z >= 0) & (z < depth)
    return (z * height + y) * width + x, inside & (cells < depth * height * width)


@triton.jit
def gather(
    table,
    values,
    out,
    n_channels,
    n_cells,
    n_offsets,
    grid,
    sides,
    dilations,
    IS_TRANSPOSED: tl.constexpr,
    IS_DIFFERENCE: tl.constexpr,
    CHANNELS: tl.constexpr,
    CELLS: tl.constexpr,
):
    """out[k, x] = sum over o of table[o, x] values[k, x + o]

    Transposed, the weight is table[-o, x + o]. As a difference, the value is values[k, x] less it.
    """
    n_blocks = tl.cdiv(n_cells, CELLS)
    image = (tl.program_id(0) // n_blocks).to(tl.int64)
    cells = tl.program_id(0) % n_blocks * CELLS + tl.arange(0, CELLS)
    channels = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    planes, is_channel = (
        ((image * n_channels + channels) * n_cells)[:, None],
        (channels < n_channels)[:, None],
    )
    is_own = is_channel & (cells < n_cells)[None, :]
    total = tl.zeros((CHANNELS, CELLS), out.dtype.element_ty)
    if IS_DIFFERENCE:
        own = tl.load(values + planes + cells[None, :], is_own, 0.0)
    for offset in range(n_offsets):
        others, inside = _neighbours(cells, offset, grid, sides, dilations)
        if IS_TRANSPOSED:
            places = (image * n_offsets + (n_offsets - 1 - offset)) * n_cells + others
        else:
            places = (image * n_offsets + offset) * n_cells + cells
        heard = tl.load(values + planes + others[None, :], is_channel & inside[None, :], 0.0)
        if IS_DIFFERENCE:
            heard = own - heard
        total += tl.load(table + places, inside, 0.0)[None, :] * heard
    tl.store(out + planes + cells[None, :], total, is_own)


@triton.jit
def pair(
    left,
    right,
    table,
    n_channels,
    n_cells,
    n_offsets,
    grid,
    sides,
    dilations,
    IS_DIFFERENCE: tl.constexpr,
    CELLS: tl.constexpr,
):
    """table[o, x] = sum over k of left[k, x] right[k, x + o], or of their squared difference."""
    n_blocks = tl.cdiv(n_cells, CELLS)
    image = (tl.program_id(0) // (n_blocks * n_offsets)).to(tl.int64)
    offset = tl.program_id(0) // n_blocks % n_offsets
    cells = tl.program_id(0) % n_blocks * CELLS + tl.arange(0, CELLS)
    others, inside = _neighbours(cells, offset, grid, sides, dilations)
    total = tl.zeros((CELLS,), table.dtype.element_ty)
    for channel in range(n_channels):
        plane = (image * n_channels + channel) * n_cells
        own, other = (
            tl.load(left + plane + cells, inside, 0.0),
            tl.load(right + plane + others, inside, 0.0),
        )
        if IS_DIFFERENCE:
            total += (own - other) * (own - other)
        else:
            total += own * other
    tl.store(table + (image * n_offsets + offset) * n_cells + cells, total, cells < n_cells)
