"""The BiLSTM-CRF: the module, the estimator, pretrained vectors and the model file."""

import gzip
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from torch.nn.utils.rnn import pack_sequence, pad_sequence

import crfkit
from crfkit import InputError
from crfkit.formats.container import read_container, write_container
from crfkit.formats.word_vectors import read_vectors
from crfkit.nn import BiLSTMCRF, BiLSTMTagger

SMALL = {"hidden_size": 16, "epochs": 2}


@pytest.fixture
def network():
    torch.manual_seed(0)
    sizes = {"num_characters": 7, "num_values": [4, 5], "hidden_size": 6, "num_layers": 2}
    return BiLSTMCRF(9, 3, vectors=torch.randn(12, 4), **sizes).double().eval()


def random_rows(lengths):
    """Each input as a list of rows. Spellings are of several lengths, and end in padding."""
    spelled = [torch.arange(5) < torch.randint(6, (n, 1)) for n in lengths]
    return {
        "words": [torch.randint(1, 12, (n,)) for n in lengths],
        "characters": [torch.randint(1, 7, kept.shape) * kept for kept in spelled],
        "columns": [torch.randint(1, 4, (n, 2)) for n in lengths],
    }


@settings(max_examples=25)
@given(st.lists(st.lists(st.booleans(), min_size=5, max_size=5), min_size=1, max_size=4))
def test_a_row_scores_as_it_would_alone_wherever_its_padding_is(network, mask):
    mask = torch.tensor(mask)
    inputs = {name: torch.stack(rows) for name, rows in random_rows([5] * len(mask)).items()}
    inputs["words"] *= mask
    emissions, best = network.emissions(**inputs), network.decode(**inputs)
    assert (best[~mask] == -100).all()
    for row, kept in enumerate(mask):
        alone = {name: ids[row][kept][None] for name, ids in inputs.items()}
        alone["characters"] = torch.nn.functional.pad(alone["characters"], (0, 3))
        torch.testing.assert_close(emissions[row][kept], network.emissions(**alone)[0])
        assert best[row][kept].tolist() == network.decode(**alone)[0].tolist()


def test_it_is_the_textbook_network(network):
    inputs = {name: rows[0] for name, rows in random_rows([6]).items()}
    words, characters, columns = inputs.values()
    filters = network.spelling.weight.unflatten(1, (3, -1)).transpose(1, 2)
    embedded = network.characters(characters).transpose(1, 2)
    windows = torch.conv1d(embedded, filters, network.spelling.bias, padding=1).relu()
    parts = [
        network.words(words.where(words < 9, 1)),
        network.vectors[words],
        (windows * (characters > 0)[:, None]).amax(2),
        *(table(ids) for table, ids in zip(network.columns, columns.T, strict=True)),
    ]
    expected = network.output(network.lstm(torch.cat(parts, 1))[0])
    found = network.emissions(**{name: ids[None] for name, ids in inputs.items()})
    torch.testing.assert_close(found[0], expected)


def test_packed_sequences_give_the_loss_of_padded_ones_and_every_weight_learns(network):
    lengths = [2, 6, 4]
    rows = random_rows(lengths) | {"labels": [torch.randint(3, (n,)) for n in lengths]}
    loss = network(**{name: pack_sequence(row, False) for name, row in rows.items()})
    assert loss == network(**{name: pad_sequence(row, True) for name, row in rows.items()})
    loss.backward()
    assert all(weights.grad.any() for weights in network.parameters())
    assert not network.vectors.requires_grad


def test_dropout_keeps_the_mean_and_only_acts_in_training(network):
    ones = torch.ones(100_000)
    assert network._dropped(ones) is ones
    dropped = network.train()._dropped(ones)
    assert dropped.unique().tolist() == [0, 2]
    assert dropped.mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"words": torch.tensor([[2, 0, 12]])}, "row 0, position 2: words has the id 12"),
        ({"columns": torch.tensor([[[1, 1], [4, 4], [1, 1]]])}, "position 1: columns has the id 4"),
        ({"characters": None}, "this model needs characters"),
        ({"characters": torch.ones(1, 3, dtype=int)}, r"shape \(1, 3, length\), not \(1, 3\)"),
        ({"words": torch.ones(1, 3)}, "words must be a tensor of integers"),
        ({"words": [[1, 2, 3]]}, "words must be a tensor"),
    ],
)
def test_bad_ids_are_explained(network, change, message):
    inputs = {name: rows[0][None] for name, rows in random_rows([3]).items()}
    with pytest.raises(InputError, match=message):
        network.decode(**inputs | change)


@pytest.fixture(scope="module")
def fitted(ingredients):
    return BiLSTMTagger(epochs=10, hidden_size=32).fit(*ingredients[:2])


def test_it_learns_a_small_corpus(fitted, ingredients):
    X, y, X_test, y_test = ingredients
    assert fitted.score(X, y) > 0.95
    assert fitted.evaluate(X_test, y_test).f1 > 0.7
    assert (fitted.scheme_, fitted.n_iter_) == ("BIO", 10)
    assert fitted.objective_ < fitted.objectives_[0] / 5


def test_the_tagger_answers_as_its_module_does(fitted, ingredients):
    X = [[], *ingredients[2], ["", "x" * 500, "\0", "Ünseen😀"], []]
    tagger, probabilities = fitted.tagger_, fitted.predict_proba(X)
    encoded = tagger.vocabulary.encode(crfkit.features.sequences.as_sequences("X", X))
    _, words, others = encoded.padded(np.arange(len(X)))
    emissions = tagger.network.emissions(words, **others)
    marginals = tagger.network.crf.marginals(emissions, words != 0).detach()
    best = tagger.network.decode(words, **others)
    for row, (labels, ranked) in enumerate(
        zip(fitted.predict(X), fitted.predict_nbest(X, 2), strict=True)
    ):
        assert labels == ranked[0].labels == [tagger.labels[i] for i in best[row] if i >= 0]
        assert np.allclose(probabilities[row], marginals[row, : len(labels)], atol=1e-5)
    assert fitted.predict([]) == []
    assert fitted.predict([[]]) == [[]]


def test_a_seed_gives_one_model_and_leaves_the_caller_s_state(ingredients):
    X, y = ingredients[:2]
    before = torch.get_rng_state(), torch.get_num_threads()
    model = BiLSTMTagger(**SMALL, n_jobs=1)
    with torch.no_grad():
        first = model.fit(X, y).objectives_
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: clone(model).fit(X, y).objectives_, range(2))) == [first] * 2
    assert model.set_params(random_state=1).fit(X, y).objectives_ != first
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.get_num_threads() == before[1]


def test_a_development_set_chooses_the_epoch(ingredients):
    X, y, X_dev, y_dev = ingredients
    model = BiLSTMTagger(hidden_size=16, patience=2).fit(X, y, X_dev=X_dev, y_dev=y_dev)
    assert model.n_iter_ < 20
    assert model.evaluate(X_dev, y_dev).f1 == max(model.dev_scores_)


def test_sample_weights_settle_a_disagreement():
    X, y = [["a", "b"]] * 8, [[0, 0], [1, 1]] * 4
    for weights, expected in (([9, 1] * 4, 0), ([0, 1] * 4, 1)):
        model = BiLSTMTagger(hidden_size=8, epochs=8).fit(X, y, weights)
        assert model.predict(X[:1]) == [[expected] * 2]


def test_further_columns_are_read():
    X = [[["x", "ab"[(i >> t) & 1]] for t in range(4)] for i in range(16)]
    y = [[row[1] for row in rows] for rows in X]
    model = BiLSTMTagger(hidden_size=16, epochs=15).fit(X, y)
    assert model.predict(X) == y
    with pytest.raises(InputError, match="sequence 1, token 0: expected 2 columns, not 1"):
        model.predict([X[0], ["x"]])


def test_vectors_label_words_that_training_never_saw(tmp_path):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefgh"), 8)) for _ in range(300)]
    vectors = {word: rng.normal(1e-3 * (i % 2 - 0.5), 1e-4, 20) for i, word in enumerate(words)}
    X, y = [[word.title()] for word in words], [[i % 2] for i in range(300)]
    lines = (" ".join([word, *map(str, vector)]) for word, vector in vectors.items())
    (tmp_path / "v.txt").write_text("\n".join(lines))
    for source in (vectors, tmp_path / "v.txt"):
        model = BiLSTMTagger(vectors=source, max_vectors=60, **SMALL).fit(X[:200], y[:200])
        model.save(tmp_path / "m.crf")
        assert crfkit.load(tmp_path / "m.crf").score(X[200:260], y[200:260]) == 1
        assert model.score(X[260:], y[260:]) < 0.8


@pytest.mark.parametrize(
    "data",
    [
        b"the 1 2\n. . . 3 -4e0\n1990 5 .5\n",
        b"\xef\xbb\xbf3 2\r\nthe 1 2 \r\n. . . 3 -4e0 \r\n\r\n1990 5 .5",
        gzip.compress(b"9 2\nthe\t1  2\n. . .\t3\t-4e0\n1990\t5 .5\n\n"),
    ],
)
def test_vector_files_as_tools_write_them(data, tmp_path):
    (tmp_path / "v").write_bytes(data)
    found = {word: list(vector) for word, vector in read_vectors(tmp_path / "v", bool)}
    assert found == {"the": [1, 2], ". . .": [3, -4], "1990": [5, 0.5]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a 1 2\nb 1\n", "v:2: expected a word and 2 numbers, not 1"),
        (b"a 1 2\nb 1 2 3\n", "v:2: expected a word and 2 numbers, not 3"),
        (b"a 1 2\n\nb 1 x\n", "v:3: the vector of 'b' must be numbers"),
        (b"a nan 2\n", "v:1: .* not NaN"),
        (b"a,1,2\n", "v:1: expected a word and 1 to"),
        (b"2 2\na \xff\x00\x80?", "v:2: this is not utf-8"),
        (b"", "no word of the training data"),
        (b"z 1 2\n", "no word of the training data"),
    ],
)
def test_bad_vector_files_are_explained(data, message, tmp_path):
    (tmp_path / "v").write_bytes(data)
    with pytest.raises(InputError, match=message):
        BiLSTMTagger(vectors=tmp_path / "v").fit([["a", "b"]], [["X", "Y"]])


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, [[{"a": 1}]], "token 0: a BiLSTM-CRF reads words or rows of strings"),
        ({"epochs": 0}, [["a"]], "epochs must be"),
        ({"hidden_size": 10**6}, [["a"]], "hidden_size must be a whole number from 1 to 4,096"),
        ({"dropout": 1}, [["a"]], "dropout must be"),
        ({"learning_rate": float("nan")}, [["a"]], "learning_rate must be"),
        ({"vectors": {"a": [1], "b": [1, 2]}}, [["a"]], "'b' differs in length"),
        ({"vectors": np.ones((3, 3))}, [["a"]], "vectors must be a path, or a dict"),
    ],
)
def test_bad_settings_and_tokens_are_explained(options, X, message):
    with pytest.raises(InputError, match=message):
        BiLSTMTagger(**options).fit(X, [["X"]])


def test_a_loaded_model_is_the_saved_one(fitted, ingredients, tmp_path):
    fitted.save(tmp_path / "m.crf")
    before, X = torch.get_rng_state(), ingredients[2]
    for model in (crfkit.load(tmp_path / "m.crf"), pickle.loads(pickle.dumps(fitted)).tagger_):
        assert isinstance(model, crfkit.Tagger)
        assert model.predict_marginals(X) == fitted.predict_marginals(X)
        model.save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == (tmp_path / "m.crf").read_bytes()
    assert torch.equal(torch.get_rng_state(), before)


def test_a_file_whose_parts_disagree_is_refused(fitted, tmp_path):
    fitted.save(tmp_path / "m.crf")
    header, arrays = read_container((tmp_path / "m.crf").read_bytes())
    cases = [(header, arrays | {name: array[1:]}) for name, array in arrays.items()]
    cases += [(header, {k: v for k, v in arrays.items() if k != name}) for name in arrays]
    cases += [(header, arrays | {"output.bias": arrays["output.bias"] * np.float32("nan")})]
    cases += [
        (header | {"sizes": header["sizes"] | {name: 4096}}, arrays)
        for name in ("word_size", "hidden_size", "num_layers")
    ]
    cases += [(header | {key: bad}, arrays) for key in header for bad in (2**40, [[]], "x")]
    for case in cases:
        with open(tmp_path / "bad.crf", "wb") as stream:
            write_container(stream, *case)
        with pytest.raises(InputError, match=r"bad\.crf: "):
            crfkit.load(tmp_path / "bad.crf")


def test_a_corpus_that_is_one_long_sequence_is_learned(ingredients):
    words, labels, X_test, y_test = ingredients
    X, y = ([[item for sequence in part for item in sequence]] for part in (words, labels))
    model = BiLSTMTagger(hidden_size=32).fit(X, y)
    assert model.score(X, y) > 0.9
    assert model.score(X_test, y_test) > 0.7
    with pytest.raises(InputError, match=r"sequence 1, token 0: .* up to 1,000,000 tokens"):
        model.predict([["a"], ["a"] * 1_000_001])


def test_a_long_span_is_not_cut():
    y = [[], ["B-X"] + ["I-X"] * 400 + ["E-X", "S-X"] + ["B-X", "E-X"] * 100, ["S-X"]]
    model = BiLSTMTagger(hidden_size=4, epochs=1).fit(y, y)
    assert model.objective_ < model.objectives_[0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_it_tags_after_a_fork(fitted, ingredients):
    X = ingredients[0] * 20
    expected = fitted.predict(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fitted.predict, [X]).get(60) == expected


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("lengths", [[3, 3], [3, 1]])
def test_it_works_under_autocast(network, dtype, lengths):
    inputs = {name: pad_sequence(rows, True) for name, rows in random_rows(lengths).items()}
    expected = network.float()(**inputs, labels=inputs["words"] % 3)
    with torch.autocast("cpu", dtype):
        loss = network(**inputs, labels=inputs["words"] % 3)
    loss.backward()
    torch.testing.assert_close(loss, expected, atol=0.02, rtol=0)


def test_a_space_may_have_a_vector_and_a_short_file_is_noticed(tmp_path, caplog):
    (tmp_path / "v").write_text("5 2\na 1 2\n  3 4\n b 5 6\n")
    assert [word for word, _ in read_vectors(tmp_path / "v", bool)] == ["a", " ", "b"]
    assert "ends 2 words short" in caplog.text
