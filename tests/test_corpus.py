import gzip
import subprocess
import sys

import pytest
from conftest import ROOT

from crfkit import InputError
from crfkit.formats import corpus, text
from crfkit.formats.blocks import Reading

CLEAN = "# X B-A\n\u3000 Y I-A\n\ncafé Z O\n"
CELLS = ["#", "X", "\u3000", "Y", "café", "Z"]
CONLLU = (
    "# text = don't\n1-2\tdon't\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "1\tdo\tdo\tAUX\tVBP\t_\t0\troot\t_\t_\n2\tn't\tnot\tPART\tRB\t_\t1\tadvmod\t_\t_\n"
    "2.1\tgo\tgo\tVERB\tVB\t_\t_\t_\t_\t_\n\n1\t# 1\t#\tSYM\tNN\t_\t0\troot\t_\t_\n"
)


def read(folder, content, name="f.txt", asked=None, **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    block = corpus.read_corpus(folder / name, **options)
    tokens, labels, *_ = block.select(asked or Reading(), None, with_labels=True)
    if block.format == "jsonl":
        return tokens, labels
    return (
        block.offsets.tolist(),
        tokens.take(slice(None)).tolist(),
        labels.take(slice(None)).tolist(),
    )


@pytest.mark.parametrize("read_bytes", [1, 7, 1 << 20])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n\n", "\n\n\ufeff"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "  \t "),
        CLEAN.replace(" O", "\tO"),
        CLEAN.replace("\n", " \t\n"),
        CLEAN.replace("\n\n", "\n\t\n\n\n"),
        CLEAN.replace("\n\n", "\n\u00a0\n"),
        "\n\n" + CLEAN.rstrip(),
        "-DOCSTART- -X- O\n\n" + CLEAN.replace("\n\n", "\n-DOCSTART-\n"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_files_as_people_save_them(tmp_path, monkeypatch, content, read_bytes):
    monkeypatch.setattr(text, "_READ_BYTES", read_bytes)
    assert read(tmp_path, content) == ([0, 2, 3], CELLS, ["B-A", "I-A", "O"])


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_other_encodings(tmp_path, encoding):
    assert read(tmp_path, CLEAN.encode(encoding), encoding=encoding)[1] == CELLS


def test_between_tabs_a_token_may_hold_or_be_a_space(tmp_path):
    assert read(tmp_path, "New York\tB\n \tO\nis\tO\n")[1] == ["New York", " ", "is"]
    assert read(tmp_path, "a b c\tB\nd e\tO\nf g h i\tO\n")[1] == ["a b c", "d e", "f g h i"]


def test_columns_can_be_chosen(tmp_path):
    assert read(tmp_path, "A x y\n", asked=Reading(label="0"))[1:] == (["x", "y"], ["A"])
    assert read(tmp_path, "x A y\n", asked=Reading(label="1", columns=("0",)))[1:] == (["x"], ["A"])


@pytest.mark.parametrize("name", ["f.conllu", "misnamed.txt"])
def test_conllu_gives_form_alone_unless_asked(tmp_path, name):
    assert read(tmp_path, CONLLU, name) == ([0, 2, 3], ["do", "n't", "# 1"], ["AUX", "PART", "SYM"])
    _, cells, labels = read(tmp_path, CONLLU, name, Reading(label="xpos", columns=("FORM", "UPOS")))
    assert (cells[:2], labels) == (["do", "AUX"], ["VBP", "RB", "NN"])


@pytest.mark.parametrize("name", ["f.jsonl", "misnamed.txt"])
def test_json_lines(tmp_path, name):
    content = '\ufeff{"tokens": ["a\u2028"], "labels": [1]}\r\n\r\n{"tokens": [], "labels": []}'
    assert read(tmp_path, content, name) == ([["a\u2028"], []], [[1], []])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f", "a X\nb Y\n\nc\n", "f:4: expected 2 columns, not 1"),
        ("f", "a b X\nb Y\nc Y\n", "f:1: expected 2 columns, not 3"),
        ("f", "a\tp\tX\nb\t\tY\nc\tp\tY\n", "f:2: expected 3 columns, not 2"),
        ("f", "a/X\nb/Y\n", "f:1: found 1 column: expected a token and its label"),
        ("f", b"a X\n\ncaf\xe9 Y\n", "f:3: this is not utf-8 text"),
        ("f", b"a X\rcaf\xe9 Y\r", "f:2: this is not utf-8 text"),
        ("f", "a X\n".encode("utf-16-le"), "f:1: this is not utf-8 text"),
        ("f", gzip.compress(b"a X\n" * 99, mtime=0)[:-9], "f: the gzip file is damaged"),
        ("f", " \n\n", "f: the file has no tokens"),
        ("f", "", "f: the file has no tokens"),
        ("f", "a " * 2000, "f: .* over 1,000 columns"),
        ("f.conllu", CONLLU + "2\tshort\n", "f.conllu:8: expected 10 columns, not 2"),
        ("f.conllu", CONLLU + "word\tX\n", "f.conllu:8: expected a word's ID"),
        ("f.conllu", "1\ta" + "\t_" * 8, "UPOS is empty"),
        ("f.jsonl", '{"tokens": [], "labels": []}\n{"tokens"', "f.jsonl:2: expected one JSON"),
        ("f.json", '[\n{"tokens": []}\n]', "f.json:1: .* not an array"),
        ("f.jsonl", '{"words": ["a"]}', 'f.jsonl:1: expected a list under "tokens"'),
        ("f", "a\tX\nb\tX\nNew York\t\nc\tX\n", "f:3: expected 2 columns, not 1"),
        ("f.conllu", "1\tNew York" + "\t_" * 7, "f.conllu:1: expected 10 columns, not 9"),
    ],
)
def test_a_bad_file_names_its_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, name)


def test_a_sequence_without_end_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_SEQUENCE_CHARACTERS", 100)
    with pytest.raises(InputError, match="blank lines between sequences missing"):
        read(tmp_path, "a X\n" * 100)


def test_lines_are_counted_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_READ_BYTES", 16)
    (tmp_path / "f").write_text("a X\nb Y\n\n" * 50 + "c\n")
    with pytest.raises(InputError, match="f:151: expected 2 columns"):
        list(corpus.stream_corpus(tmp_path / "f"))


@pytest.mark.parametrize(("closing", "stream"), [("<&-", "input"), (">&-", "output")])
def test_a_closed_stream_is_named(closing, stream):
    command = [sys.executable, "-m", "crfkit", "tag", ROOT / "tests/models/v1-template.crf"]
    shell = ["sh", "-c", f'"$@" {closing}', "sh", *command]
    done = subprocess.run(shell, input="", capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith(f"crfkit: standard {stream} is closed")


@pytest.mark.parametrize(
    ("name", "n_sequences", "n_tokens"),
    [
        ("wnut17/wnut17train.conll.gz", 3394, 62_730),
        ("ud-english-ewt/en_ewt-ud-train.conllu.gz", 12_544, 204_577),
        ("weibo-ner/weiboNER_2nd_conll.train.gz", 1350, 73_778),
    ],
)
def test_public_corpora_have_their_published_sizes(public_data, name, n_sequences, n_tokens):
    offsets = corpus.read_corpus(public_data / "sequence" / name).offsets
    assert (len(offsets) - 1, offsets[-1]) == (n_sequences, n_tokens)
