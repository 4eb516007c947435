"""The tiled dense CRF as a Dask array, with a task for each tile."""

import functools
import itertools
import operator
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array
import numpy as np

from crfkit._native.jit import Array
from crfkit.dense import tiles
from crfkit.dense.layers import Layers, Window, extent, whole
from crfkit.errors import InputError
from crfkit.models.dense.job import Job
from crfkit.models.dense.parameters import Parameters
from crfkit.models.dense.refiner import Refiner

_TILE_BYTES = 1e9


@dataclass(frozen=True)
class _Cutout:
    """Stands for a large array, of which it has the one part that will be asked for."""

    shape: tuple[int, ...]
    dtype: np.dtype
    where: Window
    part: Any = None

    def __getitem__(self, asked: Any) -> Any:
        return self.part[
            tuple(
                own if own.start is None else slice(own.start - held.start, own.stop - held.start)
                for own, held in zip(asked, self.where, strict=True)
            )
        ]


def _solve(job: Job, stubs: list[Layers], spans: list[tiles.Span], *parts: Any) -> dict[Any, Array]:
    layers = [
        replace(stub, array=replace(stub.array, part=part))
        for stub, part in zip(stubs, parts, strict=True)
    ]
    return tiles.faded_pieces(spans, job.on_layers(layers).solve(tiles.solved_window(spans)))


def refine(
    image: Any,
    probabilities: Any = None,
    *,
    model: Any = None,
    memory: float = _TILE_BYTES,
    **options: Any,
) -> Any:
    """`crfkit.refine` on Dask arrays of any chunks. It gives the marginals as a lazy array.

    `model` is a `crfkit.DenseCRF` or a loaded one, in place of parameters. A tile takes one thread,
    and at most `memory` bytes.
    """
    if "n_jobs" in options:
        raise InputError("there is no n_jobs here: Dask gives each tile a thread")
    if model is None:
        model = Refiner(Parameters.taken_from(options))
    parameters = (model if isinstance(model, Refiner) else model.refiner()).parameters
    job = Refiner(parameters, n_jobs=1)._job(image, probabilities, memory=memory, **options)
    scene, axes = job.scene, tiles.spans_by_axis(whole(job.scene.shape), job.tiling())
    blocks, solved = np.empty([1, *map(len, axes)], object), {}
    for index in itertools.product(*map(range, map(len, axes))):
        spans, stubs, parts = [axis[i] for axis, i in zip(axes, index, strict=True)], [], []
        for layers, window in scene.windows_read(tiles.solved_window(spans)):
            array, where = layers.array, layers.index(window)
            stubs.append(replace(layers, array=_Cutout(array.shape, array.dtype, where)))
            parts.append(array[where])
        task = functools.partial(_solve, job.on_layers(stubs), stubs, spans)
        solved[index] = dask.delayed(task, pure=False)(*parts)
        pieces = [
            dask.delayed(operator.methodcaller("get", ahead))(solved[source])
            for ahead, source in tiles.sources(index)
        ]
        shape = scene.n_classes, *extent(tuple(span.own for span in spans))
        blocks[0, *index] = dask.array.from_delayed(
            dask.delayed(tiles.blend)(pieces), shape, np.float32
        )
    return dask.array.block(blocks.tolist())
