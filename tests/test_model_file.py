import io
import json
import os
import pickle

import numpy as np
import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

import crfkit
from crfkit import CRF, InputError
from crfkit.formats.container import read_container, write_container
from crfkit.formats.outputs import atomic_output

TEMPLATE = "*a:%x[0,0]\nUb:%F[0,0]/%s[0,0,2]\nB\n"


@pytest.fixture(scope="module")
def crf(ingredients):
    return CRF(c1=0.05, template=TEMPLATE).fit(*ingredients[:2])


@pytest.fixture(scope="module")
def saved(crf, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.crf"
    crf.save(path)
    return path.read_bytes()


def load(data, folder):
    (folder / "m.crf").write_bytes(data)
    return crfkit.load(folder / "m.crf")


def test_a_loaded_model_is_the_saved_one(crf, saved, ingredients, tmp_path):
    model, X = load(saved, tmp_path), ingredients[2]
    assert model.predict_marginals(X) == crf.predict_marginals(X)
    model.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved


def test_models_of_every_format_version_still_give_their_answers():
    """These files stand for users' saved models: never regenerate them."""
    folder = ROOT / "tests" / "models"
    for name, case in json.loads((folder / "expected.json").read_bytes()).items():
        model = crfkit.load(folder / name)
        assert np.asarray(model.predict([case["tokens"]])).tolist() == [case["labels"]]
        assert np.allclose(model.predict_proba([case["tokens"]])[0], case["marginals"], atol=1e-5)
    assert crfkit.load(folder / "v2-segmenter.crf").segment("他喜欢学习") == ["他", "喜欢", "学习"]
    model = crfkit.load(
        folder / "v2-functions.crf", feature_functions={"g": lambda y, x, i: y == x[i]}
    )
    assert np.isclose(model.predict_proba([["a"]])[0][0, 0], 1 / (1 + np.exp(-2)))


@settings(max_examples=300)
@given(st.sampled_from(["rules", "memm", "hmm", "maxent", "graph"]), st.data())
def test_a_forged_file_of_any_kind_is_refused_or_works(tmp_path, kind, data):
    folder = ROOT / "tests" / "models"
    case = json.loads((folder / "expected.json").read_bytes())[f"v2-{kind}.crf"]
    forged = forge((folder / f"v2-{kind}.crf").read_bytes(), data)
    try:
        model = load(forged, tmp_path)
        rows = model.predict_proba([case["tokens"]])[0]
    except InputError:
        return
    assert np.allclose(rows.sum(axis=-1), 1)


@given(st.data())
def test_any_truncation_or_changed_byte_is_refused(saved, tmp_path, data):
    position = data.draw(st.integers(0, 40) | st.integers(0, len(saved) - 1))
    changed = saved[:position] + bytes([saved[position] ^ 1]) + saved[position + 1 :]
    for damaged in (saved[:position], changed, saved + b"\n"):
        with pytest.raises(InputError, match=r"m\.crf: "):
            load(damaged, tmp_path)


json_values = st.recursive(
    st.none() | st.integers(-2, 2**70) | st.sampled_from(["dense", "columns", "0", "U:%x[0,0]"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("format"), inner),
)


def forge(saved, data):
    header, arrays = read_container(saved)
    name = data.draw(st.sampled_from(sorted([*header, *arrays])))
    if name in header:
        header[name] = data.draw(json_values)
    else:
        array = arrays[name]
        bad = 255 if array.dtype.kind == "u" else np.nan
        forgeries = array[1:], array.ravel()[None], np.full_like(array, bad), np.zeros_like(array)
        arrays[name] = data.draw(st.sampled_from(forgeries))
    stream = io.BytesIO()
    write_container(stream, header, arrays)
    return stream.getvalue()


@settings(max_examples=300)
@given(st.data())
def test_a_forged_file_with_a_good_checksum_is_refused_or_works(saved, tmp_path, data):
    try:
        rows = load(forge(saved, data), tmp_path).predict_proba([["2", "cups", "salt"]])[0]
    except InputError:
        return
    assert np.allclose(rows.sum(axis=1), 1)


def test_other_files_are_named_for_what_they_are(saved, tmp_path):
    with pytest.raises(InputError, match="not a crfkit model"):
        load(pickle.dumps({}), tmp_path)
    with pytest.raises(InputError, match=r"format version 4.*newer crfkit"):
        load(saved[:8] + b"\4" + saved[9:], tmp_path)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(crf, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "m.crf").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"m\.crf"):
        crf.save(tmp_path / "m.crf")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_replacing_a_file_keeps_its_link_and_its_mode(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with atomic_output(tmp_path / "link") as stream:
        stream.write(b"new")
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
