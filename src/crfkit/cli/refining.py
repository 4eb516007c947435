"""`crfkit refine` and `crfkit fit`, from their options to their files and messages."""

import contextlib
import dataclasses
import logging
import math
import sys
import time
from collections.abc import Callable
from typing import Any

from crfkit._native.threads import thread_count
from crfkit.dense.cells import Stencil
from crfkit.dense.layers import extent
from crfkit.errors import InputError, plural
from crfkit.formats import rasters
from crfkit.formats.outputs import check_output
from crfkit.loading import REFINING, load_for
from crfkit.models.dense import files
from crfkit.models.dense.examples import Example, naming
from crfkit.models.dense.files import Reading, Sources
from crfkit.models.dense.job import Job
from crfkit.models.dense.parameters import NAMES, Parameters
from crfkit.models.dense.refiner import Refiner
from crfkit.models.progress import percent_bar
from crfkit.views.comparison import Comparison

Options = dict[str, Any]

_RASTER_GB = 1.2
_log = logging.getLogger("crfkit")


def _listed(options: Options, name: str, kind: Callable[[str], Any]) -> list[Any] | None:
    text = options[name]
    try:
        return (
            None
            if text is None
            else [kind(item) for item in text.replace(",", " ").split() or [""]]
        )
    except ValueError:
        numbers = "whole numbers" if kind is int else "numbers"
        raise InputError(
            f"--{name.replace('_', '-')} takes {numbers} with commas, not {text!r}"
        ) from None


def _parameters(options: Options) -> Parameters:
    start = (
        load_for(REFINING, options["model"], None).parameters if options["model"] else Parameters()
    )
    stated = options | {"value_range": _listed(options, "value_range", float)}
    for name in Stencil._fields:
        sizes = _listed(options, name, int)
        stated[name] = sizes[0] if sizes and len(sizes) == 1 else sizes
    return dataclasses.replace(start, **{n: stated[n] for n in NAMES if stated.get(n) is not None})


def _reading(options: Options) -> Reading:
    if options["labels"] and (options["logits"] or options.get("scribbles")):
        raise InputError("--labels goes with neither --logits nor --scribbles")
    if options["unknown"] is not None and not (options["labels"] or options.get("scribbles")):
        raise InputError("--unknown is for --labels or --scribbles")
    spacing = _listed(options, "spacing", float)
    return Reading(
        options["logits"],
        options["labels"],
        options["unknown"],
        options["confidence"],
        _listed(options, "class_values", int),
        options["nodata"],
        spacing[0] if spacing and len(spacing) == 1 else spacing,
    )


def _progress(options: Options) -> Any:
    return percent_bar(not options["quiet"] and sys.stderr.isatty())


def _destinations(options: Options, scenes: list[Sources]) -> list[list[Any]]:
    """Each scene's labels, marginals and picture. None may replace an input or another."""
    given = [options[name] for name in ("output", "marginals", "picture")]
    destinations = [given]
    if options["image"].is_dir():
        for folder in filter(None, given):
            if rasters.suffix(folder) in rasters.READABLE and not folder.is_dir():
                raise InputError(f"{folder}: for a folder of images, each output is a folder")
            if folder.resolve() in (path.parent.resolve() for path in filter(None, scenes[0])):
                raise InputError(
                    f"{folder}: outputs here would overwrite an input, or pass for one"
                )
            folder.mkdir(parents=True, exist_ok=True)
        destinations = []
        for sources in scenes:
            ending, name = rasters.suffix(sources.image), files.stem(sources.image)
            ending = ending if ending in rasters.WRITABLE else ".png"
            endings = ending, ".npy" if ending == ".png" else ending, ".png"
            destinations.append([f and f / (name + e) for f, e in zip(given, endings, strict=True)])
    taken = {path.resolve(): "an input" for each in scenes for path in filter(None, each)}
    for sources, paths in zip(scenes, destinations, strict=True):
        for path in filter(None, paths):
            if path.resolve() in taken:
                raise InputError(f"{path}: the output would overwrite {taken[path.resolve()]}")
            check_output(path, *sources, options["model"])
            taken[path.resolve()] = "another output"
    return destinations


def _memory(options: Options, scenes: list[Sources]) -> float | None:
    """A photograph is in memory already, and its wide kernels make tiles slow."""
    if options["memory"] is None and all(rasters.is_picture(one.image) for one in scenes):
        return None
    return float(options["memory"] or _RASTER_GB) * 1e9


def _refine_one(
    options: Options,
    parameters: Parameters,
    reading: Reading,
    sources: Sources,
    paths: list[Any],
    show: Callable[[float], None],
) -> Job:
    labels, marginals, picture = paths
    with contextlib.ExitStack() as resources:
        opened, done = files.open_scene(sources, reading, resources), 0
        if (
            marginals
            and options["image"].is_dir()
            and len(opened.scene.shape) == 3
            and marginals.suffix in (".tif", ".tiff")
        ):
            marginals = marginals.with_suffix(".npy")  # TIFF has no place for a fourth axis.
        comparison = picture and Comparison(opened.scene, picture)
        with (
            files.outputs(opened, labels, marginals) as write,
            naming(f"{sources.image} with {sources.scores}"),
        ):
            limits = options["tile"], options["overlap"], _memory(options, [sources])
            job = Job(opened.scene, parameters, thread_count(options["threads"]), *limits)
            for part in job.parts():
                write(part)
                if comparison:
                    comparison.add(part)
                done += math.prod(extent(part.window))
                show(done / opened.scene.n_points)
        if comparison:
            comparison.save()
    return job


def refine(options: Options) -> None:
    started, parameters, n_failed = time.perf_counter(), _parameters(options), 0
    scenes = files.paired(
        Sources(*(options[name] for name in ("image", "scores", "scribbles", "mask")))
    )
    reading, destinations = _reading(options), _destinations(options, scenes)
    with _progress(options) as show:
        for index, (sources, paths) in enumerate(zip(scenes, destinations, strict=True)):

            def show_share(
                share: float, index: int = index, name: str = sources.image.name
            ) -> None:
                show((index + share) / len(scenes), name)

            show_share(0)
            try:
                job = _refine_one(options, parameters, reading, sources, paths, show_share)
            except InputError as error:
                if len(scenes) == 1:
                    raise
                n_failed += 1
                _log.error(f"crfkit: {error}")
    if n_failed:
        raise InputError(f"{n_failed:,} of {plural(len(scenes), 'image')} could not be refined")
    if len(scenes) == 1 and (report := job.convergence).iterations:
        _log.info(
            f"{plural(report.iterations, 'iteration')}, of which the last changed "
            f"{report.changed[-1]:.2%} of the labels."
        )
    what = f"{plural(len(scenes), 'file')} in " if options["image"].is_dir() else ""
    _log.info(f"Wrote {what}{options['output']} after {time.perf_counter() - started:.1f} s.")


def _allow_many_open_files() -> None:
    """Fitting reads each array and raster by window, again and again, so all stay open."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def fit(options: Options) -> None:
    from crfkit.models.dense import training  # It imports SciPy, which refining does without.

    started, start, reading = time.perf_counter(), _parameters(options), _reading(options)
    if reading.is_labels and not reading.class_values:
        raise InputError("to fit on rough labels, name all the classes with --class-values")
    scenes = files.paired(
        Sources(options["images"], options["scores"], None, options["mask"], options["masks"])
    )
    check_output(options["output"], *(path for sources in scenes for path in sources))
    _allow_many_open_files()
    steps = training.STEPS if options["steps"] is None else options["steps"]
    with contextlib.ExitStack() as resources, _progress(options) as show:
        examples = []
        for sources in scenes:
            opened = files.open_scene(sources, reading, resources)
            with naming(str(sources.truth)):
                arguments = opened.scene, opened.truth, opened.codes, options["ignore"]
                examples.append(Example(str(sources.image), *arguments))
        limits = thread_count(options["threads"]), _memory(options, scenes)
        trainer = training.Trainer(start, steps, options["seed"], *limits, show)
        parameters, scores = trainer.fit(examples)
    Refiner(parameters).save(options["output"])
    values = parameters.as_dict()
    _log.info(
        ", ".join(
            f"{n} {values[n]:.3g}"
            for n in NAMES[: NAMES.index("bias")]
            if isinstance(values[n], float)
        )
        + "."
    )
    _log.info(str(scores))
    _log.info(f"Wrote {options['output']} after {time.perf_counter() - started:.1f} s.")
