"""Learning a dense CRF's parameters, and keeping them."""

import json
import pickle

import numpy as np
import pytest
from conftest import ROOT, make_scene
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.metrics import jaccard_score
from sklearn.model_selection import GridSearchCV

import crfkit
from crfkit import DenseCRF, InputError
from crfkit.dense.scene import Scene
from crfkit.formats.container import read_container, write_container
from crfkit.models.dense import training
from crfkit.models.dense.examples import Example
from crfkit.models.dense.parameters import Parameters


def biased(seeds):
    """A classifier that favours class 0, and knows a class 3 that never occurs."""
    images, probabilities, masks = zip(*(make_scene(seed=seed) for seed in seeds), strict=True)
    skew = np.array([9, 1, 1], np.float32)[:, None, None]
    return (
        [image // 64 for image in images],
        [np.vstack([p * skew, 0.2 * p[:1]]) for p in probabilities],
        masks,
    )


@pytest.fixture(scope="module")
def fitted():
    return DenseCRF(steps=60).fit(*biased(range(10)))


def test_fitting_undoes_a_bias_on_other_images(fitted):
    test = biased(range(20, 24))
    assert fitted.score(*test) > DenseCRF().score(*test) + 0.1
    assert fitted.miou_after_ == fitted.score(*biased(range(10))) > fitted.miou_before_
    bias = fitted.parameters_["bias"]
    assert bias[0] < bias[1]
    assert bias[3] == 0


@pytest.mark.parametrize("window", [None, 7])
def test_the_gradient_matches_finite_differences(window):
    image, probabilities, truth = make_scene((24, 30))
    truth[:3] = 255
    scene = Scene(image[..., 0], probabilities, mask=np.indices(truth.shape)[1] > 2)
    sample = Example("", scene, truth, None, None).sample(1, np.random.default_rng(0))
    start = Parameters(
        w1=1,
        w2=1,
        w3=-0.5,
        sigma_alpha=9,
        sigma_beta=40,
        sigma_gamma=1.3,
        sigma_delta=1.7,
        iterations=3,
        window=window,
    )
    others = np.array([[50, 20, 10], [90, 70, 30]])
    task = training.Task(sample, False, scene.intensity(None, 1), others, 1)

    def soft_iou(x):
        both, either = others + training.gradient(training._moved(start, x), task)[1]
        return (both / (either + 1)).sum()

    slope, _ = training.gradient(training._moved(start, np.zeros(11)), task)
    expected = np.array([(soft_iou(step) - soft_iou(-step)) / 0.02 for step in 0.01 * np.eye(11)])
    # A lattice ripples, so its bandwidths' slopes are checked against the exact filter, elsewhere.
    checked = np.s_[:] if window else [0, 1, 2, 4, 7, 8, 9, 10]
    assert np.allclose(slope[checked], expected[checked], rtol=0.005, atol=2e-5)
    exact = [0, 1, 2, 7, 8, 9, 10]
    assert np.allclose(slope[exact], expected[exact], rtol=0.001, atol=1e-5)


def test_score_is_the_mean_iou_of_labelled_pixels(scene):
    image, probabilities, truth = scene
    crf, codes = DenseCRF(iterations=0), np.array([10, 255, 7])
    expected = jaccard_score(
        truth[5:].ravel(), probabilities.argmax(0)[5:].ravel(), average="macro"
    )
    coded = codes[truth]
    truth[:5], coded[:5] = 255, 0
    assert np.isclose(crf.score([image], [probabilities], [truth]), expected)
    found = crf.score(
        [image], masks=[coded], logits=[np.log(probabilities)], class_values=codes, ignore=0
    )
    assert np.isclose(found, expected)


def test_fitting_is_reproducible_and_never_worse():
    data = biased(range(2))
    first, second = (DenseCRF(steps=5, n_jobs=n).fit(*data).parameters_ for n in (1, 2))
    assert all(np.array_equal(first[name], second[name]) for name in first)
    images, _, masks = data
    perfect = DenseCRF(w1=1, steps=5).fit(images, [np.eye(3)[mask] for mask in masks], masks)
    assert (perfect.miou_after_, perfect.parameters_["w1"]) == (1, 1)


def test_fitting_volumes_and_clouds():
    image, probabilities, truth = make_scene((12, 20, 16))
    image, probabilities[0] = image // 64, probabilities[0] * 9
    volume = DenseCRF(steps=40).fit([image], [probabilities], [truth], spacing=(2, 1, 1))
    points = [np.indices(truth.shape).reshape(3, -1).T]
    flat = [image.reshape(-1, 3)], [probabilities.reshape(3, -1)], [truth.ravel()]
    cloud = DenseCRF(steps=40).fit(*flat, positions=points)
    assert volume.miou_after_ > volume.miou_before_
    assert cloud.miou_after_ > cloud.miou_before_


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, p, y: (x, p, y[:1]), "2 images, 2 probabilities, 1 masks"),
        (lambda x, p, y: (x, p, None), "give masks"),
        (lambda x, p, y: ([], [], []), "no images"),
        (lambda x, p, y: (x, p, [y[0], y[1][1:]]), "image 1: .*height"),
        (lambda x, p, y: (x, p, [y[0], y[1] + 7]), "image 1: .*value 7"),
        (lambda x, p, y: (x, [p[0], -p[1]], y), "image 1: .*negative"),
        (lambda x, p, y: (x, [p[0], p[1][:3]], y), "image 1 has 3 classes"),
        (lambda x, p, y: (x, p, [255 * (mask > 0) for mask in y]), "only one class"),
    ],
)
def test_bad_training_data_is_explained(change, message):
    with pytest.raises(InputError, match=message):
        DenseCRF().fit(*change(*biased(range(2))))


def test_a_model_survives_saving_pickling_and_cloning(fitted, tmp_path):
    (image,), (probabilities,), _ = biased([30])
    stated = DenseCRF(
        compatibility=np.arange(16).reshape(4, 4) / 7, value_range=([0, 1, 2], [255] * 3)
    )
    for crf in (fitted, stated, DenseCRF()):
        expected = crf.predict_proba(image, probabilities)
        crf.save(tmp_path / "m.crf")
        for copy in (crfkit.load(tmp_path / "m.crf"), pickle.loads(pickle.dumps(crf))):
            assert np.array_equal(copy.predict_proba(image, probabilities), expected)
    again = clone(fitted).set_params(**fitted.parameters_)
    assert np.array_equal(again.predict(image, probabilities), fitted.predict(image, probabilities))


@pytest.mark.parametrize(
    ("name", "key"), [("v1-dense.crf", "marginals"), ("v1-window.crf", "window_marginals")]
)
def test_dense_model_files_still_give_their_answers(name, key):
    """These files stand for users' saved models: never regenerate them."""
    folder = ROOT / "tests" / "models"
    case = json.loads((folder / "expected-dense.json").read_bytes())
    marginals = crfkit.load(folder / name).predict_proba(case["image"], logits=case["logits"])
    assert np.allclose(marginals, case[key], atol=1e-3)


@given(st.data())
def test_a_forged_model_is_refused_or_works(fitted, tmp_path, data):
    fitted.save(tmp_path / "m.crf")
    header, arrays = read_container((tmp_path / "m.crf").read_bytes())
    name = data.draw(st.sampled_from(sorted(header["parameters"])))
    odd = st.sampled_from([None, -1, 0, 1e-320, 1e308, 10**400, float("nan"), "3", [], [1, 2], {}])
    header["parameters"][name] = data.draw(odd)
    with (tmp_path / "m.crf").open("wb") as stream:
        write_container(stream, header, arrays)
    (image,), (probabilities,), _ = biased([0])
    try:
        marginals = crfkit.load(tmp_path / "m.crf").predict_proba(image, probabilities)
    except InputError:
        return
    assert np.allclose(marginals.sum(axis=0), 1, atol=1e-4)


def test_a_search_takes_each_image_with_its_evidence():
    images, probabilities, masks = zip(*(make_scene(seed=seed) for seed in range(2)), strict=True)
    pairs = list(zip(images, probabilities, strict=True))
    search = GridSearchCV(DenseCRF(steps=0), {"iterations": [0, 5]}, cv=2, error_score="raise")
    best = search.fit(pairs, masks).best_estimator_
    assert best.parameters_ == Parameters(iterations=5).as_dict()
    dicts = [{"image": image, "logits": np.log(p)} for image, p in pairs]
    for X in pairs, dicts:
        assert best.score(X, masks) == pytest.approx(best.score(images, probabilities, masks), 1e-3)


def test_fitting_on_a_few_labelled_pixels_warns(scene, caplog):
    image, probabilities, truth = scene
    DenseCRF(steps=1).fit([image], [probabilities], [truth])
    assert "labelled" not in caplog.text
    few = np.full(truth.shape, -1)
    few[::8, ::8] = truth[::8, ::8]
    DenseCRF(steps=1).fit([image], [probabilities], [few])
    assert "Only 1.6% of the points are labelled" in caplog.text


def test_an_item_has_its_own_classes_and_no_other_keys(scene):
    image, _, truth = scene
    item = {"image": image, "labels": truth + 1, "classes": [1, 2, 3]}
    assert crfkit.DenseCRF(iterations=0).score([item], masks=[truth + 1]) == 1
    with pytest.raises(crfkit.InputError, match="image 0: 'probs' is no input"):
        crfkit.DenseCRF().fit([{"image": image, "probs": truth}], [truth])
