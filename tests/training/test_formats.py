"""Every file format gives the same arrays, and text and gaps are encoded as the spec says."""

import gzip
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
import safetensors.numpy

import graphad as ga
from tests.training import old_spreadsheets

SPEC = """
dtype: float64
inputs: {x: [batch, WIDTH], y: {shape: [batch], dtype: int}}
vertices:
  logits: dense(x, 2)
  error: cross_entropy(logits, y)
outputs: [logits]
loss: error
"""
X, Y = np.array([[1.234, 0.1 + 0.2], [-3, 1e-300]]), np.array([1, 0])
COLUMNS = {"a": X[:, 0], "b": X[:, 1], "y": Y}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(section="columns: {x: [a, b]}", width=2):
    return ga.loads(SPEC.replace("WIDTH", str(width)) + f"data: {{{section}}}", backend="numpy")


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("data.xlsx")
    return "data.xlsx"


def folder(name):
    Path(name).mkdir()
    np.save(f"{name}/x.npy", X)
    np.save(f"{name}/y.npy", Y.astype("uint8"))


WRITERS = {
    "data.parquet": lambda name: pyarrow.parquet.write_table(pa.table(COLUMNS), name),
    "data.txt": lambda name: np.savetxt(name, np.c_[X, Y], header="a b y"),
    "data.tsv": lambda name: np.savetxt(name, np.c_[X, Y], header="a\tb\ty", delimiter="\t"),
    "data.npz": lambda name: np.savez(name, x=X, y=Y),
    "columns.npz": lambda name: np.savez(name, **COLUMNS),
    "data.npy": lambda name: np.save(name, np.rec.fromarrays(COLUMNS.values(), names="a,b,y")),
    "data.safetensors": lambda name: safetensors.numpy.save_file({"x": X, "y": Y}, name),
}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_formats_keep_every_digit(name, packed):
    WRITERS[name](name)
    if packed:
        Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    np.testing.assert_equal(ga.load_data(model(), name + ".gz" * packed), {"x": X, "y": Y})


def test_data_frames_and_columns_of_lists():
    np.testing.assert_equal(ga.load_data(model(), pa.table(COLUMNS)), {"x": X, "y": Y})
    np.testing.assert_equal(ga.load_data(model(""), pa.table({"x": X.tolist(), "y": Y}))["x"], X)


def test_npy_files_stay_on_the_disk():
    folder("data")
    arrays = ga.load_data(model(), "data")
    assert all(isinstance(array.base, np.memmap) for array in arrays.values())
    np.testing.assert_equal(arrays, {"x": X, "y": Y})
    np.testing.assert_equal(ga.load_data(model(), "data/x.npy", outputs="logits"), {"x": X})
    with pytest.raises(ga.GraphadError, match=r"holds one array, of shape \(2, 2\)"):
        ga.load_data(model(), "data/x.npy")
    np.save("all.npy", np.c_[X, Y])
    named = model("columns: {x: [a, b]}, header: [a, b, y]")
    np.testing.assert_equal(ga.load_data(named, "all.npy"), {"x": X, "y": Y})


def test_pickles_are_never_loaded():
    np.savez("data.npz", x=np.array([{}, {}]), y=Y)
    with pytest.raises(ga.GraphadError, match="holds Python objects"):
        ga.load_data(model(), "data.npz")


def test_spreadsheets():
    rows = [["Results"], [], [None, "A ", "b", "y"], [None, 1.234, "0,5", 1], [], [None, 2, 3, 0]]
    arrays = ga.load_data(model(), workbook(notes=[["read", "me"], ["1", "2"]], first=rows))
    np.testing.assert_equal(arrays, {"x": [[1.234, 0.5], [2, 3]], "y": Y})
    file = workbook(first=rows, second=[*rows, [None, 1, "x", 1]])
    with pytest.raises(ga.GraphadError, match="tables on the sheets 'first', 'second'"):
        ga.load_data(model(), file)
    with pytest.raises(ga.GraphadError, match="row 7, column 'b': 'x' is not a number"):
        ga.load_data(model("columns: {x: [a, b]}, sheet: second"), file)


@pytest.mark.parametrize("kind", ["xls", "ods"])
def test_other_spreadsheets(kind):
    rows = [["Résultats"], ["a", "b", "y"], [1.234, "0,5", "dog"], [2, 3, "cat"]]
    Path(f"data.{kind}").write_bytes(getattr(old_spreadsheets, kind)(rows))
    arrays = ga.load_data(model(), f"data.{kind}")
    np.testing.assert_equal(arrays, {"x": [[1.234, 0.5], [2, 3]], "y": Y})


@pytest.mark.parametrize("kind", ["bfloat16", "float16"])
def test_half_precision_as_pytorch_saves_it(kind):
    import safetensors.torch
    import torch

    x, bias = torch.tensor([[1.5, -0.1], [300, 1e-3]]).to(getattr(torch, kind)), torch.zeros(2)
    safetensors.torch.save_file({"x": x, "y": torch.tensor(Y)}, "data.safetensors")
    np.testing.assert_equal(ga.load_data(model(), "data.safetensors")["x"], x.double().numpy())
    safetensors.torch.save_file({"logits.weight": x, "logits.bias": bias}, "weights.safetensors")
    loaded = ga.loads(SPEC.replace("WIDTH", "2"), params="weights.safetensors")
    np.testing.assert_equal(loaded.params["logits.weight"], x.double().numpy())


def table(text):
    Path("data.csv").write_text(text)
    return "data.csv"


def test_text_is_one_hot_in_a_float_input_and_labels_in_an_int_one():
    file = table("a,b,y\nred,1,dog\n blue ,2,cat\ngreen,3,dog\n")
    expected = {"x": [[0, 0, 1, 1], [1, 0, 0, 2], [0, 1, 0, 3]], "y": [1, 0, 1]}
    np.testing.assert_equal(ga.load_data(model(width=4), file), expected)
    two = ga.load_data(model(), table("a,b,y\nyes,5,0\nno,6,1\n"))
    assert two["x"].tolist() == [[1, 5], [0, 6]]
    arrays = ga.load_data(model(), {"x": X, "y": ["dog", "cat"]})
    np.testing.assert_equal(arrays, {"x": X, "y": Y})


def test_listed_classes_keep_their_order_and_refuse_others():
    listed = model("columns: {x: [a]}, classes: {a: [8, 3, NA], y: [dog, cat]}", width=3)
    arrays = ga.load_data(listed, table("a,y\n3.0,Cat\nNA,dog\n"))
    np.testing.assert_equal(arrays, {"x": [[0, 1, 0], [0, 0, 1]], "y": Y})
    with pytest.raises(ga.GraphadError, match=r"row 3, column 'y': 'dgo' is none of .*\n.*'dog'"):
        ga.load_data(listed, table("a,y\n3,cat\n8,dgo\n"))
    with pytest.raises(ga.GraphadError, match="lists the column 'yy'"):
        ga.load_data(model("columns: {x: [a, b]}, classes: {yy: [u]}"), table("a,b,y\n1,2,u"))


def test_the_spec_must_say_whether_letter_case_parts_classes():
    with pytest.raises(ga.GraphadError, match="'Aa', 'aa'"):
        ga.load_data(model(), table("a,b,y\naa,1,0\nAa,1,1\n"))
    file = table("a,b,y\n1,1,aa\n1,1,Aa\n")
    with pytest.warns(ga.GraphadWarning, match="'Aa', 'aa'. They are kept apart"):
        assert ga.load_data(model(), file)["y"].tolist() == [1, 0]
    for listed, labels in [("Aa, aa", [1, 0]), ("aa", [0, 0])]:
        stated = model(f"columns: {{x: [a, b]}}, classes: {{y: [{listed}]}}")
        assert ga.load_data(stated, file)["y"].tolist() == labels


NOT_CLASSES = """
USD 5; USD 7 | usd 5; usd 7 | 5 EUR; 7 EUR | R$ 5; R$ 7 | Rs. 5; Rs. 7 | CHF 1'200; CHF 90
EUR5.50; EUR7.25 | 5 km/h; 7 km/h | ca. 5; ca. 7 | about 5.5; about 7.1 | 1h 30m; 2h 5m
Jan-24; Feb-24 | Okt 24; Dez 24 | 24-Jan; 24-Feb | March 3; April 4 | Mon, 3 Jan; Tue, 4 Jan
Q1 2024; Q2 2024 | 2024Q1; 2024Q2 | Q1-24; Q2-24 | 2024-01; 2024-02 | 2024-W01; 2024-W02
12:30; 13:45 | Mon 12:30; Tue 1:45 | FY2023; FY2024 | 03JAN2024; 04JAN2024
5k; 7M | 5 kilos; 7 pounds | 5kg; 7lb | XOF 5.50; XOF 7.25 | <0.1; <0.5
"""
CLASSES = """
red; blue | A1; B2 | Site 3; Site 7 | Q1; Q2 | Jan; Feb | 1st; 2nd | PAL0708; PAL0809 | +; - | *; **
Marker 1; Marker 2 | v1.0; v2.0 | Day 1; Day 2 | COVID-19; flu | H1N1; H3N2 | B-52; F-16
Adelie Penguin (Pygoscelis adeliae); Gentoo penguin (Pygoscelis papua) | Strongly agree; Agree
<=50K; >50K | LAB 1; LAB 2 | Gr 1; Gr 2 | No. 1; No. 2 | ISO 9001; ISO 14001 | 3a; 3b
Cohort 2019; Cohort 2020 | GPT-3.5; Llama 3.1 | 1st class; 2nd class | 1 year; Monthly
"""


def pairs(text):
    return [pair.split("; ") for line in text.strip().splitlines() for pair in line.split(" | ")]


def column_of(cells):
    return table("a\tb\ty\n" + "".join(f"{a}\t{i * i}\t0\n" for i, a in enumerate(cells)))


@pytest.mark.parametrize("pair", pairs(NOT_CLASSES), ids=str)
def test_amounts_and_dates_are_classes_only_if_listed(pair):
    file = column_of(pair * 10)
    with pytest.raises(ga.GraphadError, match=r"row 2, column 'a': .* not a number\n.*classes"):
        ga.load_data(model(width=3), file)
    arrays = ga.load_data(model(f"columns: {{x: a}}, classes: {{a: {pair}}}"), file)
    assert arrays["x"][:2].tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("pair", pairs(CLASSES), ids=str)
def test_honest_classes_need_no_list(pair):
    assert ga.load_data(model(width=3), column_of(pair * 10))["x"].shape == (20, 3)


@pytest.mark.parametrize(
    "pair", pairs("<=50K; >50K | USD 5; USD 7 | Feb-24; Jan-24 | FY2023; FY2024 | 5k; 7M"), ids=str
)
def test_an_int_input_asks_for_classes(pair):
    file = table("a,b,y\n" + "".join(f"1,2,{label}\n" for label in pair * 2))
    assert ga.load_data(model(), file)["y"].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    "cells",
    [
        [f"id_{i:x}" for i in range(30)],
        ["it was good", "would not buy again", "late but fine"],
        ["the parcel came late and was torn", "I would buy this one again"] * 9,
    ],
)
def test_names_and_sentences_are_no_features(cells):
    with pytest.raises(ga.GraphadError, match=r"row 2, column 'a': .* free text .*\nLeave it out"):
        ga.load_data(model(width=3), column_of(cells))


def test_means_fill_features_but_never_targets():
    filling = model("columns: {x: [a, b]}, missing: mean", width=3)
    with pytest.warns(ga.GraphadWarning, match="missing values: 5"):
        arrays = ga.load_data(filling, table("a,b,y\n1,u,0\n?,v,1\n5,NA,1\n100,u,\n"))
    assert arrays["x"].tolist() == [[1, 1, 0], [3, 0, 1], [5, 0.5, 0.5]]


def test_a_stated_policy_holds_for_arrays_too():
    data = {"x": [[1, np.nan], [2, 3], [4, 5]], "y": [0, 1, np.nan]}
    with pytest.warns(ga.GraphadWarning, match="missing values: 1, 3"):
        np.testing.assert_equal(ga.load_data(model("missing: drop"), data), {"x": [[2, 3]], "y": 1})


def test_listed_marks_are_missing_in_arrays_and_frames_too():
    for data in ({"x": [[1, 2], [-999, 3]], "y": Y}, pa.table({"x": [[1, 2], [-999, 3]], "y": Y})):
        with pytest.raises(ga.GraphadError, match=r"row 2, .* the value is missing"):
            ga.load_data(model("missing_values: [MM, -999]"), data)


def test_predictions_line_up_with_the_rows_of_the_file():
    known = model("columns: {x: [a, b], y: pet}, classes: {pet: [cat, dog]}, missing: drop")
    known.params.update({"logits.weight": np.eye(2), "logits.bias": [0, 0]})
    with pytest.warns(ga.GraphadWarning, match="missing values: 3"):
        found = ga.predict(known, table("b,a\n1,2\n,5\n4,3\n"))
    assert found["pet"].tolist() == ["cat", None, "dog"]
    assert found["logits"].tolist() == [[2, 1], [None, None], [3, 4]]


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
@pytest.mark.parametrize("pages", ["1.0", "2.0"])
def test_parquet_in_every_encoding(tmp_path, compression, pages):
    model = ga.loads(SPEC.replace("WIDTH", "1"), backend="numpy")
    table = pa.table({"x": np.arange(1500), "y": ["b", "a", "c"] * 500, "z": [["u"]] * 1500})
    for x, y in [
        (None, None),
        ("PLAIN", "PLAIN"),
        ("DELTA_BINARY_PACKED", "DELTA_BYTE_ARRAY"),
        ("BYTE_STREAM_SPLIT", "DELTA_LENGTH_BYTE_ARRAY"),
    ]:
        encodings = {"x": x, "y": y, "z.list.element": y}
        options = {"use_dictionary": False, "column_encoding": encodings} if x else {}
        file = tmp_path / "data.parquet"
        pyarrow.parquet.write_table(
            table, file, compression=compression, data_page_version=pages, **options
        )
        arrays = ga.load_data(model, file)
        assert arrays["x"].ravel().tolist() == list(range(1500))
        assert arrays["y"].tolist() == [1, 0, 2] * 500


def test_a_width_that_does_not_fit_is_explained():
    def refusal(width, more=""):
        text = SPEC.replace("WIDTH", str(width)) + f"data: {{columns: {{x: [a, b]}}, {more}}}"
        with pytest.raises(ga.GraphadError) as caught:
            ga.predict(ga.loads(text), {"a": [1, 2], "b": ["p", "q"]})
        return str(caught.value)

    assert "no saved classes for 'b'" in refusal(5)
    assert "no saved classes" not in refusal(5, "classes: {b: [p, q]}") + refusal(1)
    assert "given 3, or 2 with two classes" in refusal(1)


def test_predicting_without_outputs_says_why_it_needs_the_target():
    model = ga.loads(SPEC.replace("WIDTH", "1").replace("outputs: [logits]", ""))
    for data in ({"x": [[1.0]]}, pa.table({"x": [1.0]})):
        with pytest.raises(ga.GraphadError, match=r"'y'\n.*include its loss.*`outputs: "):
            ga.predict(model, data)


@pytest.mark.parametrize("key", ["lr", "learning_rate"])
def test_a_learning_rate_is_shown_its_place(key):
    with pytest.raises(ga.GraphadError, match=r"optimizer: adam\(lr=0.1\)"):
        ga.loads(SPEC.replace("WIDTH", "1") + f"train: {{{key}: 0.1}}")
