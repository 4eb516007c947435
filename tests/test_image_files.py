"""crfkit refine and crfkit fit, on each format."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
from conftest import ROOT, make_scene
from PIL import Image, ImageSequence
from rasterio.transform import from_origin

import crfkit
from crfkit import InputError
from crfkit.cli import refining
from crfkit.cli.commands import app
from crfkit.models.dense.files import Sources
from crfkit.models.dense.parameters import Parameters

IMAGE, PROBABILITIES, TRUTH = make_scene()
PLACE = {"crs": "EPSG:32633", "transform": from_origin(5e5, 4e6, 10, 10)}
predict = crfkit.DenseCRF().predict


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(IMAGE).save("image.png")
    np.save("p.npy", PROBABILITIES)


def run(arguments):
    app(arguments.split(), standalone_mode=False)


def refined(arguments):
    run(f"refine {arguments} -o out.npy")
    return np.load("out.npy")


def write_raster(name, bands, **profile):
    count, height, width = bands.shape
    size = {"count": count, "height": height, "width": width, "dtype": bands.dtype}
    with rasterio.open(name, "w", **size, **PLACE | profile) as dataset:
        dataset.write(bands)


@pytest.mark.parametrize("ending", ["png", "tif", "npy", "npz", "nii.gz"])
def test_each_output_format_holds_the_labels(ending):
    run(f"refine image.png p.npy -o out.{ending} --marginals q.npy --picture c.png")
    read = {
        "npy": np.load,
        "npz": lambda n: np.load(n)["labels"],
        "nii.gz": lambda n: nibabel.load(n).dataobj,
    }
    assert np.array_equal(
        read.get(ending, Image.open)(f"out.{ending}"), predict(IMAGE, PROBABILITIES)
    )
    assert np.array_equal(np.load("q.npy"), crfkit.refine(IMAGE, PROBABILITIES))
    assert Image.open("c.png").width > 3 * 64


def test_pictures_as_people_save_them():
    expected, picture, exif = predict(IMAGE, PROBABILITIES), Image.fromarray(IMAGE), Image.Exif()
    exif[274] = 6
    picture.transpose(Image.ROTATE_90).save("turned.png", exif=exif)
    picture.convert("RGBA").save("opaque.PNG")
    picture.save("plain.tiff", compression="tiff_lzw")
    picture.convert("CMYK").save("print.tif")
    picture.save("misnamed.jpg", "PNG")
    for name in ("turned.png", "opaque.PNG", "plain.tiff", "print.tif", "misnamed.jpg"):
        assert np.array_equal(refined(f"{name} p.npy"), expected), name
    picture.quantize(200).save("palette.png")
    assert np.array_equal(
        refined("palette.png p.npy"), predict(picture.quantize(200).convert("RGB"), PROBABILITIES)
    )
    deep = IMAGE.astype(np.uint16) * 3
    write_raster("deep.png", np.moveaxis(deep, -1, 0), driver="PNG")
    assert np.array_equal(refined("deep.png p.npy"), predict(deep, PROBABILITIES))
    Image.fromarray(np.dstack([IMAGE, 255 * (TRUTH > 0)]).astype(np.uint8)).save("cut.png")
    assert np.array_equal(refined("cut.png p.npy") == 255, TRUTH == 0)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
@pytest.mark.parametrize(
    ("orientation", "turn"), [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (8, "ROTATE_270")]
)
def test_jpegs_as_cameras_and_printers_save_them(mode, orientation, turn):
    exif = Image.Exif()
    exif[274] = orientation
    picture = Image.fromarray(IMAGE).transpose(Image.Transpose[turn]).convert(mode)
    picture.save("a.JPG", exif=exif, quality=100, subsampling=0, progressive=True)
    assert (refined("a.JPG p.npy") == predict(IMAGE, PROBABILITIES)).mean() > 0.998


def test_sixteen_bit_grey_pngs():
    grey, levels = IMAGE[..., 0] * np.uint16(200), (PROBABILITIES[0] * 65535).astype(np.uint16)
    labels = TRUTH.astype(np.uint16) * 1000
    for name, array in {"grey": grey, "levels": levels, "labels": labels}.items():
        Image.fromarray(array).save(f"{name}.png")
    assert np.array_equal(refined("grey.png levels.png"), predict(grey, levels / 65535))
    assert np.array_equal(
        refined("grey.png labels.png --labels"), 1000 * predict(grey, labels=TRUTH)
    )


@pytest.mark.parametrize("ending", ["png", "tif", "npy", "npz", "nii.gz"])
def test_paths_with_spaces_and_accents(ending):
    (folder := Path("scènes (copy 2) 图")).mkdir()
    write_raster(folder / "a b!.tif", np.moveaxis(IMAGE, -1, 0))
    out, expected = f"{folder}/é [1].{ending}", predict(IMAGE, PROBABILITIES)
    for arguments in ["p.npy", "-o", out], [out, "--labels", "--iterations", "0", "-o", "out.npy"]:
        app(["refine", f"{folder}/a b!.tif", *arguments], standalone_mode=False)
    assert np.array_equal(np.load("out.npy"), expected)


@pytest.mark.parametrize(("name", "world"), [("a.png", "a.pgw"), ("a.jpeg", "a.jgw")])
def test_a_world_file_places_a_picture(name, world, monkeypatch, caplog):
    Image.fromarray(IMAGE).save(name)
    expected = refined(f"{name} p.npy")
    Path(world).write_text("10\n0\n0\n-10\n500005\n3999995\n")
    run(f"refine {name} p.npy -o out.tif")
    with rasterio.open("out.tif") as out:
        assert out.transform == PLACE["transform"]
        assert np.array_equal(out.read(1), expected)
    write_raster("there.tif", PROBABILITIES, transform=from_origin(5e5 + 30, 4e6, 10, 10))
    with pytest.raises(InputError, match="does not cover the same place"):
        run(f"refine {name} there.tif -o out.tif")
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert np.array_equal(refined(f"{name} p.npy"), expected)
    assert f"{world} is ignored" in caplog.text


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint16", {"photometric": "rgb", "interleave": "band"}),
        ("int16", {"endianness": "big", "compress": "deflate"}),
        ("float32", {"endianness": "big", "compress": "deflate"}),
        ("int8", {}),
        ("uint16", {}),
    ],
)
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_plain_tiffs_of_every_layout(dtype, options):
    bands = np.moveaxis(IMAGE, -1, 0)[: 3 if "photometric" in options else 1].astype(int)
    bands = (bands - 128 if dtype == "int8" else bands * 100).astype(dtype)
    write_raster("plain.tif", bands, crs=None, transform=None, **options)
    with rasterio.open("plain.tif", "r+") as dataset:
        dataset.build_overviews([2])
    assert np.array_equal(refined("plain.tif p.npy"), predict(bands, PROBABILITIES))


def test_a_stack_of_pages_is_a_volume():
    image, probabilities, _ = make_scene((9, 20, 14))
    first, *rest = map(Image.fromarray, image[..., 0])
    first.save("stack.tif", save_all=True, append_images=rest)
    np.save("p.npy", probabilities)
    run("refine stack.tif p.npy -o out.tif")
    pages = [np.array(page) for page in ImageSequence.Iterator(Image.open("out.tif"))]
    assert np.array_equal(pages, predict(image[..., 0], probabilities))
    first.save(
        "hyper.tif", save_all=True, append_images=rest, description="ImageJ=1\nchannels=3\nslices=3"
    )
    with pytest.raises(InputError, match="hyperstack"):
        run("refine hyper.tif p.npy -o out.tif")
    Path("stack.tif").write_bytes(Path("stack.tif").read_bytes()[:2000])
    with pytest.raises(InputError, match="truncated"):
        run("refine stack.tif p.npy -o out.tif")


def test_geotiffs_as_people_save_them():
    bands, expected = np.moveaxis(IMAGE, -1, 0), predict(IMAGE, PROBABILITIES)
    write_raster("scaled.tif", (np.log(PROBABILITIES) * 5000).astype(np.int16))
    with rasterio.open("scaled.tif", "r+") as dataset:
        dataset.scales = [1 / 5000] * 3
    assert np.array_equal(refined("image.png scaled.tif --logits"), expected)
    write_raster("low.tif", np.where(TRUTH, bands, np.finfo(np.float32).min), nodata=-3.40282e38)
    write_raster("alpha.tif", np.vstack([bands, np.uint8(255) * (TRUTH > 0)[None]]))
    for name in ("low.tif", "alpha.tif"):
        assert np.array_equal(refined(f"{name} p.npy") == 255, TRUTH == 0), name
    write_raster("infrared.tif", np.vstack([bands, bands[:1] * (TRUTH > 0)]))
    assert refined("infrared.tif p.npy").max() == 2
    write_raster("coarse.tif", PROBABILITIES[:, ::2, ::2], transform=from_origin(5e5, 4e6, 20, 20))
    Image.fromarray(IMAGE).save("world.tif")
    Path("world.tfw").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    for inputs in ("image.png coarse.tif", "world.tif p.npy"):
        run(f"refine {inputs} -o out.tif")
        with rasterio.open("out.tif") as out:
            assert out.transform == PLACE["transform"], inputs


def test_a_flat_nifti_takes_back_its_own_marginals():
    nibabel.Nifti1Image(IMAGE[..., 0], np.eye(4)).to_filename("slice.nii")
    run("refine slice.nii p.npy -o out.nii --marginals q.nii")
    assert np.array_equal(
        refined("slice.nii q.nii --iterations 0"), nibabel.load("out.nii").dataobj
    )


def test_scores_as_people_save_them():
    np.savez("logits.npz", logits=np.log(PROBABILITIES), note=[1])
    np.save("last.npy", np.moveaxis(PROBABILITIES, 0, -1).astype(">f8"))
    first, *rest = map(Image.fromarray, PROBABILITIES)
    first.save("pages.tif", save_all=True, append_images=rest)
    for name in ("logits.npz", "last.npy", "pages.tif"):
        assert np.array_equal(refined(f"image.png {name}"), predict(IMAGE, PROBABILITIES)), name
    levels = (PROBABILITIES[0] * 255).astype(np.uint8)
    Image.fromarray(levels).convert("RGB").save("saliency.png")
    assert np.array_equal(refined("image.png saliency.png"), predict(IMAGE, levels / 255))


def test_rough_labels_keep_their_values_and_colours():
    Image.fromarray(np.uint8(255) * (TRUTH == 1)).save("mask.png")
    run("refine image.png mask.png --labels -o out.png")
    assert Image.open("out.png").mode == "L"
    assert np.array_equal(Image.open("out.png"), 255 * predict(IMAGE, labels=TRUTH == 1))
    colours = np.array([[200, 0, 0], [0, 99, 0], [9, 9, 250]], np.uint8)
    painted = colours[TRUTH] * (np.arange(64) % 4 == 0)[:, None]
    Image.fromarray(painted).save("rgb.png")
    Image.fromarray(painted).quantize(4).save("palette.png")
    Image.fromarray(np.dstack([painted, np.uint8(255) * painted.any(-1)])).save("layer.png")
    Image.fromarray(np.where(painted.any(-1, keepdims=True), painted, 255)).save("paper.png")
    for name in (
        "rgb.png --unknown black",
        "palette.png --unknown black",
        "layer.png",
        "paper.png --unknown 255",
    ):
        run(f"refine image.png {name} --labels -o out.png")
        assert (np.array(Image.open("out.png").convert("RGB")) == colours[TRUTH]).mean() > 0.98


@pytest.mark.parametrize(
    ("values", "dtype", "nodata"),
    [("11,42,7", "uint8", 255), ("1,2,255", "uint8", 0), ("0,255,311", "uint16", 65535)],
)
@pytest.mark.parametrize("options", ["", "--tile 20"])
def test_a_geotiff_keeps_its_place_and_its_nodata(values, dtype, nodata, options):
    bands = np.moveaxis(IMAGE, -1, 0).astype(np.int16)
    bands[:, :9] = -9999
    write_raster("scene.tif", bands, nodata=-9999)
    write_raster("p.tif", PROBABILITIES[:, ::2, ::2], transform=from_origin(5e5, 4e6, 20, 20))
    run(f"refine scene.tif p.tif -o out.tif --marginals q.tif --class-values {values} {options}")
    expected = predict(bands, PROBABILITIES[:, ::2, ::2], nodata=-9999)
    with rasterio.open("out.tif") as out, rasterio.open("q.tif") as marginals:
        assert (
            (out.crs, out.transform)
            == (marginals.crs, marginals.transform)
            == tuple(PLACE.values())
        )
        assert (out.dtypes[0], out.nodata) == (dtype, nodata)
        assert np.array_equal(out.read(1), np.array([*values.split(","), nodata], int)[expected])
        assert np.array_equal(out.read_masks(1) == 0, bands[0] < 0)
        assert np.array_equal(marginals.read().argmax(axis=0)[9:], expected[9:])


def test_a_fourth_class_is_no_alpha_and_a_zero_is_no_gap():
    levels = (np.vstack([PROBABILITIES, 0 * PROBABILITIES[:1]]) * 255).astype(np.uint8)
    for profile in ({}, {"nodata": 0}):
        write_raster("p.tif", levels, **profile)
        assert np.array_equal(refined("image.png p.tif"), predict(IMAGE, levels))


def test_a_nifti_keeps_its_affine_and_gives_its_spacing():
    image, probabilities, _ = make_scene((14, 20, 9))
    affine = np.array([[0, -0.5, 0, 9], [1, 0, 0, -4], [0, 0, 3, 2], [0, 0, 0, 1]])
    nibabel.Nifti1Image(image[..., 0] * 3.7, affine, dtype=np.int16).to_filename("brain.nii.gz")
    nibabel.Nifti1Image(np.moveaxis(probabilities, 0, -1), affine).to_filename("p.nii")
    run("refine brain.nii.gz p.nii -o out.nii.gz --marginals q.nii --picture c.jpg")
    out, volume = nibabel.load("out.nii.gz"), nibabel.load("brain.nii.gz").get_fdata()
    expected = crfkit.DenseCRF().infer(volume, probabilities, spacing=(1, 0.5, 3))
    assert np.array_equal(out.affine, affine)
    assert out.get_data_dtype() == np.uint8
    assert np.array_equal(out.get_fdata(), expected.labels)
    assert np.allclose(np.moveaxis(nibabel.load("q.nii").get_fdata(), -1, 0), expected.marginals)
    nibabel.Nifti1Image(np.moveaxis(probabilities, 0, -1), affine * [-1, 1, 1, 1]).to_filename(
        "p.nii"
    )
    with pytest.raises(InputError, match="does not cover the same place"):
        run("refine brain.nii.gz p.nii -o out.nii.gz")


def make_folders():
    for name in ("images", "scores", "masks"):
        Path(name).mkdir()
    for seed in range(3):
        image, probabilities, truth = make_scene(seed=seed)
        image, probabilities[0] = image // 64, probabilities[0] * 30
        Image.fromarray(image).save(f"images/a.{seed}.png")
        np.savez(f"scores/a.{seed}.npz", probabilities)
        Image.fromarray(truth.astype(np.uint8)).save(f"masks/a.{seed}.png")
    Path("images/Thumbs.db").touch()
    Path("images/._a.0.png").touch()
    return image, probabilities


def test_fitting_and_refining_folders():
    image, probabilities = make_folders()
    run("fit images scores masks -o m.crf --steps 10")
    run("refine images scores -o out --model m.crf")
    model = crfkit.load("m.crf")
    assert model.parameters.w1 != 6
    assert sorted(os.listdir("out")) == ["a.0.png", "a.1.png", "a.2.png"]
    assert np.array_equal(Image.open("out/a.2.png"), model.predict(image, probabilities))


def test_faults_in_folders():
    make_folders()
    with pytest.raises(InputError, match="overwrite an input"):
        run("refine images scores -o images")
    Path("scores/a.1.npz").write_bytes(b"PK")
    with pytest.raises(InputError, match="1 of 3 images"):
        run("refine images scores -o out")
    assert sorted(os.listdir("out")) == ["a.0.png", "a.2.png"]
    Path("scores/a.1.npz").unlink()
    with pytest.raises(InputError, match=r"no file named a\.1\.\*"):
        run("refine images scores -o out")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("refine image.png p.npy -o image.png", "overwrite an input"),
        ("refine image.png p.npy -o old.png --picture old.png", "overwrite another output"),
        ("refine image.png p.npy -o old.jpg", "must end in"),
        ("refine image.png p.npy -o old.png --marginals q.png", "cannot hold"),
        ("refine image.png p.npy -o old.png --class-values 1,2", "3 classes, and 2"),
        ("refine image.png p.npy -o old.png --class-values a,b", "whole numbers"),
        ("refine image.png p.npy -o old.png --sigma-beta 0", "above 0"),
        ("refine image.png negative.npy -o old.png --tile 16", "negative.npy: .*negative"),
        ("refine image.png pickled.npy -o old.png", "pickled.npy: cannot be read"),
        ("refine image.png image.png -o old.png", "no probabilities"),
        ("refine cut.png p.npy -o old.png", "cut.png: cannot be read"),
        ("refine old.png p.npy -o new.png", "old.png: this is damaged, or is none of PNG"),
        ("refine here.tif there.tif -o old.png", "does not cover the same place"),
        (
            f"refine image.png p.npy -o old.png --model {ROOT}/tests/models/v1-template.crf",
            "for tagging",
        ),
        (f"tag {ROOT}/tests/models/v1-dense.crf p.npy", "for refining images"),
    ],
)
def test_bad_input_is_explained_and_changes_no_file(arguments, message):
    Path("old.png").write_text("old")
    Path("cut.png").write_bytes(Path("image.png").read_bytes()[:999])
    np.save("negative.npy", np.where(np.arange(48)[:, None] > 40, -1, PROBABILITIES))
    np.save("pickled.npy", np.array([{}]))
    write_raster("here.tif", np.moveaxis(IMAGE, -1, 0))
    write_raster("there.tif", PROBABILITIES, transform=from_origin(5e5 + 30, 4e6, 10, 10))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InputError, match=message):
        run(arguments)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_missing_extra_is_named(monkeypatch):
    write_raster("scene.tif", np.moveaxis(IMAGE, -1, 0))
    Image.fromarray(IMAGE).save("plain.tif")
    monkeypatch.setitem(sys.modules, "rasterio", None)
    monkeypatch.setitem(sys.modules, "nibabel", None)
    with pytest.raises(InputError, match=r"crfkit\[geo\]"):
        run("refine scene.tif p.npy -o out.tif")
    with pytest.raises(InputError, match=r"crfkit\[nifti\]"):
        run("refine image.png p.npy -o out.nii")
    run("refine plain.tif p.npy -o out.tif")
    assert np.array_equal(Image.open("out.tif"), predict(IMAGE, PROBABILITIES))


@pytest.mark.parametrize("ending", ["tif", "npy"])
def test_an_output_that_does_not_fit_on_the_disk_is_not_kept(ending):
    Path(f"q.{ending}").write_text("old")
    done = subprocess.run(
        [
            sys.executable,
            *f"-m crfkit refine image.png p.npy -o l.png --marginals q.{ending}".split(),
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(f"crfkit: q.{ending}: ")
    assert sorted(os.listdir()) == ["image.png", "p.npy", f"q.{ending}"]
    assert Path(f"q.{ending}").read_text() == "old"


def test_the_help_gives_the_true_defaults(capsys):
    run("refine --help")
    text = " ".join(capsys.readouterr().out.split())
    for name in ("sigma_delta", "temperature", "iterations", "pool", "dilation"):
        after = text.split(f"--{name.replace('_', '-')} ")[1]
        assert after.split("[default: ")[1].startswith(f"{getattr(Parameters, name):g}]")


def test_landsat(public_data):
    folder = public_data / "images" / "landsat_nc"
    results = []
    for options in ("", "--tile 128"):
        inputs = f"{folder}/landsat7_2000.tif {folder}/probabilities.tif"
        results.append(refined(f"{inputs} --class-values 1,2,3,4,5,6,7 {options}"))
    truth, training = (
        np.array(Image.open(folder / f"{n}.tif")) for n in ("landcover_1996", "training_pixels")
    )
    scored = (results[0] != 255) & (training == 0)
    assert np.isclose((results[0] == 255).mean(), 0.1533, atol=1e-4)
    assert (results[0] == truth)[scored].mean() > 0.608
    assert (results[0] == results[1])[scored].mean() > 0.995


def test_only_pictures_may_take_all_the_free_memory():
    def limit(name, given=None):
        return refining._memory({"memory": given}, [Sources(Path(name), Path("p.npy"), None, None)])

    assert [limit("a.JPG"), limit("a.tif"), limit("a.png", 0.5)] == [None, 1.2e9, 0.5e9]
