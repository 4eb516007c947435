"""A spreadsheet's export gives what its column file does."""

import csv
import io
import zipfile
from pathlib import Path

import pytest

import crfkit
from crfkit import InputError
from crfkit.formats import corpus, text
from crfkit.formats.blocks import Reading

SENTENCES = [
    [["Thousands", "NNS", "O"], [",", ",", "O"], ["New York", "NNP", "B-geo"]],
    [['"', "``", "O"], ["1,5", "CD", "O"], [";", ":", "O"], ["café", "NN", "B-org"]],
    [["Word", "NN", "O"], ["up", "RP", "O"]],
]
KAGGLE = ["Sentence #", "Word", "POS", "Tag"]


def export(header=KAGGLE, number="Sentence: {}", sparse=False, gap=False, data=SENTENCES, **how):
    rows = [header] if header else []
    for index, sentence in enumerate(data, 1):
        for place, token in enumerate(sentence):
            marks = ["" if sparse and place else number.format(index)] if number else []
            rows.append([*marks, *token])
        rows += [[""] * len(rows[-1])] * gap
    return written(rows, **how)


def written(rows, **how):
    output = io.StringIO()
    csv.writer(output, **{"lineterminator": "\n"} | how).writerows(rows)
    return output.getvalue()


def changed(change):
    return written(change(i, row) for i, row in enumerate(csv.reader(io.StringIO(export()))))


def read(folder, content, name="f.csv", asked=Reading(), **options):  # noqa: B008
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    sentences = []
    for block in corpus.stream_corpus(folder / name, **options):
        if block.offsets[-1]:
            tokens, labels, *_ = block.select(asked, None, with_labels=True)
            rows = [
                tokens.take(t).tolist() + labels.take(t).tolist() for t in range(block.offsets[-1])
            ]
            sentences += [rows[a:b] for a, b in zip(block.offsets, block.offsets[1:], strict=False)]
    return sentences


@pytest.mark.parametrize("name", ["f.CSV", "f.txt"])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "how",
    [
        {},
        {"sparse": True},
        {"sparse": True, "gap": True, "lineterminator": "\r\n"},
        {"quoting": csv.QUOTE_ALL, "number": "{}"},
        {"header": ["Satz", "Wort", "Wortart", "Etikett"], "number": "{}.0"},
        {"header": ["句", "词", "词性", "标签"], "sparse": True},
        {"header": ["id", " TOKEN ", "pos", "ner_tags"], "number": "{}"},
        {"header": ["word", "pos", "label"], "number": None, "gap": True},
        {"header": None},
        {"header": None, "sparse": True},
        {"header": None, "number": None, "gap": True},
    ],
    ids=str,
)
def test_exports(tmp_path, name, delimiter, how):
    assert read(tmp_path, export(delimiter=delimiter, **how), name) == SENTENCES


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + export(),
        export().rstrip(),
        export().replace("\n", ",\n") + ",,,,\n,,,,\n",
        export().replace("\n", "\n,,,\n", 2),
        "Entities, March\n,,,\n" + export(),
        "sep=;\n" + export(delimiter=";"),
        "sep=;\n" + export(None, delimiter=";"),
        export(data=SENTENCES[:1]) + export(data=SENTENCES[1:]),
        export(sparse=True, number="x"),
        export().replace("Sentence: 1,T", "Sentence: 0,-DOCSTART-,-X-,O\nSentence: 1,T"),
        export(delimiter="\t", quoting=csv.QUOTE_NONE, quotechar=None),
        changed(lambda i, row: row[::-1]),
        changed(lambda i, row: [*row[1:], "xyz"[int(row[0][-1]) - 1] if i else "tweet_id"]),
        changed(
            lambda i, row: [
                int(i > 7) if i else "doc",
                int(3 < i < 8) if i else "line_id",
                *row[1:],
            ]
        ),
        export(["essay", *KAGGLE[1:]], number="1", gap=True),
        changed(lambda i, row: [f" {cell} " for cell in row]),
        changed(lambda i, row: [i - 1 if i else "", *row]),
        changed(lambda i, row: [7 if i else "doc_id", row[0], i or "Word #", *row[1:]]),
    ],
    ids=lambda content: ascii(content[:30]),
)
def test_exports_as_people_lay_them_out(tmp_path, content):
    assert read(tmp_path, content) == SENTENCES


@pytest.mark.parametrize("sparse", [False, True])
def test_no_block_ends_within_a_sentence(tmp_path, monkeypatch, sparse):
    monkeypatch.setattr(text, "_READ_BYTES", 37)
    content = export(sparse=sparse, data=SENTENCES * 100)
    assert read(tmp_path, content) == SENTENCES * 100
    assert len(list(corpus.stream_corpus(tmp_path / "f.csv"))) > 50
    with pytest.raises(InputError, match=r"f\.csv:902: expected 4 cells, not 2"):
        read(tmp_path, content + "a,b\n")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("word pos tag\na DT O\n", [["a", "DT", "O"]]),
        (
            "Words\tword\tNOUN\nfail\tfail\tVERB\n",
            [["Words", "word", "NOUN"], ["fail", "fail", "VERB"]],
        ),
        ("word POS\n's POS\n", [["word", "POS"], ["'s", "POS"]]),
        ('"\tO\n"a"\tO\n""""\tO\n', [['"', "O"], ['"a"', "O"], ['""""', "O"]]),
        ('"a"\tO\nb\tO\n', [['"a"', "O"], ["b", "O"]]),
        ("1,000 CD\n2,000 CD\n", [["1,000", "CD"], ["2,000", "CD"]]),
        ("a\tx,y\tO\nb\tx,z\tO\n", [["a", "x,y", "O"], ["b", "x,z", "O"]]),
        ("a X\n, O\n, O\n", [["a", "X"], [",", "O"], [",", "O"]]),
        ("1\tCD\n1\tCD\n", [["1", "CD"], ["1", "CD"]]),
    ],
)
def test_column_files_keep_their_quotes_commas_and_numbers(tmp_path, content, expected):
    assert read(tmp_path, content, "f.txt") == [expected]


def test_columns_go_by_name_or_by_their_place_in_the_file(tmp_path):
    expected = [[token[:2] for token in sentence] for sentence in SENTENCES]
    for asked in Reading(label="pos", columns=("Word",)), Reading(label="-2", columns=("1",)):
        assert read(tmp_path, export(), asked=asked) == expected
    with pytest.raises(InputError, match="this file's are Sentence #, Word, POS, Tag, or numbered"):
        read(tmp_path, export(), asked=Reading(label="NER"))
    with pytest.raises(InputError, match="numbers the sentences"):
        read(tmp_path, export(), asked=Reading(columns=("0",)))


def workbook():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return data.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (workbook(), "f.csv: this is a workbook .* save the sheet as CSV UTF-8"),
        (export().encode("utf-16"), "f.csv: this is UTF-16 text.*--encoding utf-16"),
        (export().encode("cp1252"), "f.csv:8: .*--encoding, such as cp1252"),
        (export() + "9,,,,,O\n", "f.csv:11: expected 4 cells, not 6"),
        (export() + '9,",Q,O\n9,",Q,O\n', "f.csv:11: a quoted cell must end on its own line"),
        (export() + '9,",Q,O\n', "f.csv:11: a quoted cell must end on its own line"),
        (export() + "9,a,DT,\n", "f.csv:11: this row has no label"),
        ("Wort,Etikett\n" + "a,O\nb,X\n,\n" * 10, "f.csv:1: .*'Etikett', as in a header"),
        ("text,labels\nI am here,O O O\n", "f.csv:2: each row seems to hold a sentence's labels"),
        ("sentence,id\n1,1\n", "no column has tokens"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_bad_export_names_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_doubts_are_logged(tmp_path, caplog):
    read(tmp_path, "Wort\tEtikett\n" + "a\tO\nb\tX\n\n" * 100, "f.txt")
    assert "f.txt:1: no other line has the label 'Etikett'" in caplog.text
    read(tmp_path, "word,label\n" + "a,O\n" * 501)
    assert "all rows are one sequence" in caplog.text


def test_the_commands_give_what_they_do_for_the_column_file(run, ingredients):
    def sheet(X, *y, header=("Sentence #", "Word", "Tag")):
        data = [list(zip(*pair, strict=True)) for pair in zip(X, *y, strict=True)]
        return export(header[: 2 + len(y)], sparse=True, data=data)

    files = {"train.csv": sheet(*ingredients[:2]), "test.csv": sheet(*ingredients[2:])}
    run("train train.txt -o clean")
    run("train train.csv -o m", **files, **{"new.csv": sheet(ingredients[2])})
    assert crfkit.load("m").state_weights == crfkit.load("clean").state_weights
    assert run("eval m test.csv") == run("eval m test.txt")
    expected = [line.split()[-1] for line in run("tag m test.txt").splitlines() if line]
    for name in "test.csv", "new.csv":
        rows = list(csv.DictReader(io.StringIO(run(f"tag m {name} --marginals --nbest 2"))))
        assert [row["predicted"] for row in rows] == [row["rank 1"] for row in rows] == expected
        assert (rows[0]["Sentence #"], rows[0]["Word"]) == ("Sentence: 1", "1")
        assert float(rows[0]["P(B-AMOUNT)"]) >= float(rows[0]["probability 1"]) > 0.3
    assert (
        crfkit.CRF().fit(crfkit.Files("train.csv", label_column="tag")).score(*ingredients[2:])
        > 0.8
    )

    assert (
        run("tag m w.csv", **{"w.csv": 'Word\n2\n","\n'}) == 'Word,predicted\n2,B-AMOUNT\n",",O\n'
    )
    assert run("tag m w.csv", **{"w.csv": "2\n,\n"}) == "2\tB-AMOUNT\n,\tO\n"
    assert run("tag m w.txt", **{"w.txt": "1,5\n2,5\n"}).startswith("1,5\t")
    partial = run("tag m p.csv --partial", **{"p.csv": "word;tag\n2;O\ncups;\n"})
    assert partial.startswith("word;tag;predicted\n2;O;O\ncups;;")
    assert run("tag m e.csv", **{"e.csv": "word,tag\n,O\n"}).startswith("word,tag,predicted\n,O,")


def test_tag_writes_no_formula_and_reads_its_own_output(run):
    sheet = "word,tag\n=1+1,-LRB-\n@you,X\n\n-5,N\n-,X\n"
    run("train f.csv -o m --c2 0.01", **{"f.csv": sheet})
    output = run("tag m f.csv")
    assert output == "word,tag,predicted\n'=1+1,'-LRB-,'-LRB-\n'@you,X,X\n,,\n-5,N,N\n-,X,X\n"
    run("train g.csv -o again --c2 0.01", **{"g.csv": sheet.replace("=1+1,-", "'=1+1,'-")})
    assert Path("again").read_bytes() == Path("m").read_bytes()


def test_a_late_quote_mark_between_tabs_is_a_token(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_READ_BYTES", 37)
    content = "word\ttag\n" + "a\tO\n\n" * 600 + '"\tO\n"b\tO\n""""\tO\n'
    assert read(tmp_path, content)[-1] == [['"', "O"], ['"b', "O"], ['"', "O"]]


def test_a_token_may_be_spelled_like_the_header_of_its_one_column(run):
    run("train train.txt -o m")
    output = run("tag m w.csv", **{"w.csv": "word\nlast\nword\nhere\n"})
    assert [line.split(",")[0] for line in output.split()] == ["word", "last", "word", "here"]


def test_a_model_finds_its_columns_by_name(run):
    def sheet(*names):
        cells = {"word": "aaaa", "token": "aaaa", "pos": "NVNV", "lemma": "VNVN", "goal": "XYXY"}
        tokens = zip(*(cells[name] for name in names), strict=True)
        return written([names, *(row for token in tokens for row in (token, [""] * len(names)))])

    files = {
        "a.csv": sheet("word", "pos", "lemma", "goal"),
        "b.csv": sheet("token", "goal", "lemma", "pos"),
    }
    run("train a.csv b.csv -o m", **files)
    assert crfkit.load("m").labels == ["X", "Y"]
    assert run("eval m b.csv") == run("eval m a.csv")
    assert "X,V,N,X" in run("tag m b.csv")
    with pytest.raises(InputError, match="column"):
        run("tag m c.csv", **{"c.csv": sheet("word", "lemma", "goal")})
