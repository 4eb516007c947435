"""The jobs for the dense CRF."""

import statistics

import dense_peer
import image_data
import numpy as np
from dense_peer import SETTINGS
from measure import process, row, timed

import crfkit


def _race(work, image, probabilities, setting, iterations=5, rounds=5, calls=3):
    """The two take turns, so that a slow spell of the machine falls on both."""
    options, unary = (
        SETTINGS[setting] | {"iterations": iterations},
        dense_peer.energies(probabilities),
    )
    crfkit.refine(image, probabilities, **options)
    times = []
    for _ in range(rounds):
        peer_seconds, theirs = timed(lambda: dense_peer.infer(image, unary, **options), calls)
        our_seconds, ours = timed(lambda: crfkit.refine(image, probabilities, **options), calls)
        times.append((peer_seconds, our_seconds))
    peer, own = map(statistics.median, zip(*times, strict=True))
    same = (theirs.argmax(axis=0) == ours.argmax(axis=0).ravel()).mean()
    cells = (
        f"{peer * 1e3:,.1f} ms",
        f"{own * 1e3:,.1f} ms",
        f"{peer / own:.1f}x",
        f"{same:.2%}",
    )
    row(f"{work}, {setting}", *cells)


def dense_speed(data):
    images, probabilities, _ = image_data.labelled(data, "voc7")
    chosen = [i for i, image in enumerate(images) if image.shape[:2] == (375, 500)]
    image, network = images[chosen[0]], probabilities[chosen[0]]
    crop = np.s_[150:214, 200:264]
    for setting in SETTINGS:
        _race("500 x 375, 21 classes", image, network, setting)
        _race("the same, 10 iterations", image, network, setting, 10)
        _race("another such image", images[chosen[1]], probabilities[chosen[1]], setting)
        _race(
            "21 classes, all likely", image, image_data.likely_everywhere(21, (375, 500)), setting
        )
        _race("2 classes", image, np.stack([network[0], network[1:].sum(axis=0)]), setting)
        many = image_data.likely_everywhere(150, (375, 500))
        _race("150 classes, all likely", image, many, setting, rounds=3, calls=1)
        _race("64 x 64 crop", image[crop].copy(), network[:, *crop].copy(), setting, calls=21)


def dense_large(data):
    images, probabilities, _ = image_data.labelled(data, "voc7")
    cases = {
        "3840 x 2160, 21 classes": image_data.mosaic(images, probabilities, (2160, 3840)),
        "MRI volume": image_data.brain(data),
    }
    for work, (image, planes) in cases.items():
        np.save("image.npy", image)
        np.save("probabilities.npy", planes)
        np.save("energies.npy", dense_peer.energies(planes))
        for setting in SETTINGS:
            _race(work, image, planes, setting, rounds=1, calls=1 if planes.size > 1e8 else 5)
            runs = (
                process("python", dense_peer.__file__, side, setting) for side in ("peer", "own")
            )
            peer, own = (run.megabytes for run in runs)
            row(
                "its process's peak memory",
                f"{peer:,.0f} MiB",
                f"{own:,.0f} MiB",
                f"{own / peer:.2f}",
            )


def dense_quality(data):
    for name in ("msrc21/test", "voc7"):
        scenes = image_data.labelled(data, name)
        unrefined = crfkit.DenseCRF(iterations=0).score(*scenes)
        row(f"{name}: mIoU unrefined", "", f"{unrefined:.2%}")
        for setting, options in SETTINGS.items():
            results = [
                dense_peer.infer(image, dense_peer.energies(p), **options, iterations=10).reshape(
                    p.shape
                )
                for image, p, _ in zip(*scenes, strict=True)
            ]
            peer = crfkit.DenseCRF(iterations=0).score(scenes[0], results, scenes[2])
            row(
                f"{setting} parameters",
                f"{peer:.2%}",
                f"{crfkit.DenseCRF(**options).score(*scenes):.2%}",
            )
        row("defaults", "", f"{crfkit.DenseCRF().score(*scenes):.2%}")
    folders = (data / "images/msrc21/train" / part for part in ("images", "logits", "masks"))
    run = process("crfkit", "fit", *folders, "-o", "msrc.crf")
    fitted = crfkit.DenseCRF(**crfkit.load("msrc.crf").parameters.as_dict())
    score = fitted.score(*image_data.labelled(data, "msrc21/test"))
    row("fitted on msrc21/train, scored on test", "", f"{score:.2%} after {run.seconds:.0f} s")

    folder = data / "images/landsat_nc"
    inputs = (
        folder / "landsat7_2000.tif",
        folder / "probabilities.tif",
        "--class-values",
        "1,2,3,4,5,6,7",
    )
    truth, training = (
        image_data.read_raster(folder / f"{n}.tif") for n in ("landcover_1996", "training_pixels")
    )
    results = {}
    for name, options in {
        "unrefined": ("--iterations", 0),
        "defaults": (),
        "tiles": ("--tile", 128),
    }.items():
        process("crfkit", "refine", *inputs, "-o", "labels.tif", *options)
        results[name] = labels = image_data.read_raster("labels.tif")
        scored = (labels != 255) & (truth != 0) & (training == 0)
        row(f"landsat_nc accuracy, {name}", "", f"{(labels == truth)[scored].mean():.2%}")
    same = (results["tiles"] == results["defaults"])[scored].mean()
    row("tiles of 128, the same as whole", "", f"{same:.2%}")


def dense_raster(data):
    for side in (5_000, 10_000, 20_000):
        for name in ("landsat7_2000.tif", "probabilities.tif"):
            image_data.repeat_raster(data / "images/landsat_nc" / name, name, side)
        run = process("crfkit", "refine", "landsat7_2000.tif", "probabilities.tif", "-o", "out.tif")
        pace = f"{run.seconds:.0f} s", f"{run.seconds / side**2 * 1e6:.2f} µs"
        row(f"{side:,}", *pace, f"{run.megabytes:,.0f} MiB")
