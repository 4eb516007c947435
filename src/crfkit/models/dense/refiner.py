"""A dense CRF with its parameters set, which refines segmentations."""

import os
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from crfkit._native.jit import Array
from crfkit._native.threads import thread_count
from crfkit.dense.inference import MeanField
from crfkit.dense.scene import Scene
from crfkit.errors import InputError
from crfkit.formats.container import write_container
from crfkit.formats.outputs import atomic_output
from crfkit.models.dense.job import Job
from crfkit.models.dense.parameters import ARRAYS, NAMES, Parameters


class Refiner:
    """A dense CRF with its `parameters` set, as `crfkit.load` returns it.

    Its methods take one image, with the inputs of `crfkit.refine`.
    """

    def __init__(self, parameters: Parameters, n_jobs: int | None = None) -> None:
        self.parameters, self.n_jobs = parameters, n_jobs

    @classmethod
    def from_file(
        cls, header: dict[str, Any], arrays: dict[str, Array], n_jobs: int | None
    ) -> "Refiner":
        """The model in a file's header and arrays. `crfkit.load` calls this."""
        given = {"window": None, "pool": 1, "dilation": 1} | header["parameters"]  # Optional keys.
        if unknown := given.keys() - set(NAMES):
            raise InputError(f"the parameter {min(unknown)!r:.40} needs a newer crfkit")
        stored = {name: given[name] for name in NAMES if name not in ARRAYS}
        stored.update({name: arrays.get(name) for name in ARRAYS})
        return cls(Parameters(**stored), n_jobs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, atomically."""
        values = self.parameters.as_dict()
        arrays = {name: array for name in ARRAYS if (array := values.pop(name)) is not None}
        with atomic_output(Path(path)) as stream:
            write_container(stream, {"model": "dense", "parameters": values}, arrays)

    def infer(self, /, image: Any, probabilities: Any = None, **inputs: Any) -> MeanField:
        """One image's marginals, labels and convergence, from the inputs of `crfkit.refine`."""
        return self._job(image, probabilities, **inputs).result()

    def predict_proba(self, /, image: Any, probabilities: Any = None, **inputs: Any) -> Array:
        """The marginals as (classes, *grid), all 0 where a point is masked."""
        return self.infer(image, probabilities, **inputs).marginals

    def predict(self, /, image: Any, probabilities: Any = None, **inputs: Any) -> Array:
        """Each point's likeliest class, or -1 where it is masked."""
        return self._job(image, probabilities, **inputs).labels()

    def energy(
        self,
        /,
        labelling: ArrayLike,
        image: Any,
        probabilities: Any = None,
        *,
        exact: bool | None = None,
        **inputs: Any,
    ) -> float:
        """The energy of a class for each point. `exact` is as for `crfkit.dense.energy`."""
        return self._job(image, probabilities, **inputs).energy(labelling, exact)

    def _job(
        self,
        image: Any,
        probabilities: Any,
        tile: Any = None,
        overlap: Any = None,
        memory: float | None = None,
        **inputs: Any,
    ) -> Job:
        if misplaced := inputs.keys() & set(NAMES):
            raise InputError(f"{min(misplaced)} is a parameter of the model: give it to DenseCRF")
        scene = Scene(image, probabilities, **inputs)
        return Job(scene, self.parameters, thread_count(self.n_jobs), tile, overlap, memory)


def refine(
    image: Any, probabilities: Any = None, *, n_jobs: int | None = None, **options: Any
) -> Array:
    """Sharpen a segmentation with a dense CRF, and return the marginals as (classes, *grid).

    `image` is (H, W), (D, H, W), or either with a last axis of bands. `probabilities` is
    (classes, *grid), or the foreground's alone. It may be coarser than the image, and its classes
    may be last. A masked point gets 0 for every class.

    Options
    -------
    logits
        In place of `probabilities`.
    labels, unknown, confidence, classes
        Rough labels or scribbles; the value of unlabelled points; a label's probability (0.7, or 1
        beside probabilities); and the number of classes, or the value that stands for each.
    mask, nodata
        Only points where `mask` is true take part, and none whose bands all equal `nodata`.
    spacing, positions
        A cell's size on each axis; or a point cloud's (points, coordinates), with `image` then
        (points, bands) or None, and `probabilities` (classes, points).
    tile, overlap, memory
        Work in tiles of this size, with so many points of context; or in at most so many bytes.
    w1, w2, sigma_alpha, sigma_beta, sigma_gamma, iterations, value_range, ...
        The parameters of `crfkit.DenseCRF`.
    """
    refiner = Refiner(Parameters.taken_from(options), n_jobs)
    return refiner.predict_proba(image, probabilities, **options)
