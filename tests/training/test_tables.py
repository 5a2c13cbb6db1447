"""Tables as people save them give the same arrays as a clean one, or an error that says where."""

import gzip

import numpy as np
import pytest

import graphad as ga
from graphad.data.reading import read_data
from graphad.data.writing import strict_json, write_arrays

CLEAN = "width,höhe,label\n1.5,2,0\n-3,4.25,1\n"


@pytest.fixture
def read(tmp_path):
    def read(content, columns=("width", "höhe"), shape=("batch", 2), **section):
        x, label = ga.input("x", shape), ga.input("label", ["batch"], dtype="int")
        settings = {"data": {"columns": {"x": columns}, **section}}
        graph = ga.Graph([x, label], dtype="float32", settings=settings)
        file = tmp_path / "table.csv"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_data(graph, list(graph.inputs.values()), file).arrays

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(each) for each in ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]),
        *(CLEAN.replace("\n", each) for each in ["\r\n", "\r", "\n\n", "\n,,\n", ",\n"]),
        *(CLEAN.replace(",", each) for each in [";", "\t", "|", " , "]),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        CLEAN.upper(),
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace(",", "   "),
        "Made by hand, for a test\n# " + CLEAN.replace(",", " ").replace("\n-", "\n# a note\n\t-"),
        "Exported by,Ann,\nwidth,cm,\n,,\n" + CLEAN + "# the end, at last\n",
        ",width,höhe,label\n0,1.5,2,0\n1,-3,4.25,1\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Measurements\n# in metres\n\n" + CLEAN,
        '"width","höhe","label"\n"1,5",2,false\n-3,"4,25",TRUE',
        'label,note,höhe,width\n0,"a, b\nc",2,1.5\n1.0,,4.25,-3e0\n',
    ],
)
def test_spellings_of_one_table(read, content):
    arrays = read(content)
    assert arrays["x"].tolist() == [[1.5, 2], [-3, 4.25]]
    assert arrays["label"].tolist() == [0, 1]
    assert (arrays["x"].dtype, arrays["label"].dtype) == ("float32", "int64")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("4.25", "4 m"), "table.csv: row 3, column 'höhe': '4 m' is not a number"),
        ("\n" + CLEAN.replace("4.25", "1_0"), "row 4, column 'höhe': '1_0' is not a number"),
        (CLEAN.replace("4.25", "NA"), "row 3, column 'höhe': the value is missing"),
        (CLEAN.replace("4.25", "1e39"), "'1e39' is not a finite float32 number"),
        (CLEAN.replace(",1\n", ",0.5\n"), "column 'label': '0.5' is not a whole number"),
        (CLEAN.replace(",1\n", ",9007199254740993\n"), "below 2"),
        ('width,höhe,label\n1,"4,250",0\n', "decimal mark or a thousands separator"),
        ("width;höhe;label\n1;4.250;0\n", "row 2, column 'höhe': '4.250' may have a decimal"),
        ("width;höhe;label\n1,5;1;0\n2,5;1;0\n3.5;1;0\n", "row 4, .* not fit the decimal comma"),
        (CLEAN.replace("4.25", "4,25"), "row 3 has 4 cells, but the header in row 1 has 3"),
        (CLEAN[:-5], "row 3 has 2 cells"),
        (CLEAN.replace("4.25", '"4.25'), "row 3 cannot be cut into cells"),
        (CLEAN.replace("width", "widht"), "no column 'width' for the input 'x'\nDid you mean"),
        ("width,width,höhe,label\n1,2,3,0\n", "columns 1 and 2 are all called 'width'"),
        ("id,width,höhe,label\na,1,2,0\nTotal,1,2,0\n", "row 3, column 'id': 'Total' marks"),
        (
            "id,width,höhe,label\na,1,2,0\nb,3,4,1\nNorth total,4,6,1\nc,5,6,0\n",
            "row 4, column 'id': 'North total' marks a summary",
        ),
        (CLEAN + "#DIV/0!,,\n", "row 4, column 'width'"),
        (CLEAN.partition("\n")[2], "row 1 holds numbers"),
        (CLEAN.partition("\n")[0], "has a header but no rows"),
        ("", "is empty"),
        (b"PK\x03\x04\x14\0\0\0", "is no spreadsheet"),
        (b"\x89PNG\r\n\0\0", "is not a text file"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "is damaged or cut short"),
        (CLEAN.replace("4.25", "4\0"), "line 3 has a NUL character"),
        (b"PAR1 and so on PAR1", "is no Parquet file"),
        ("width,höhe,label\n1,2 kg,0\n1,3 kg,0\n", "row 2, column 'höhe': '2 kg' is not a number"),
        ("width,höhe,label\n1,2,5kg\n1,3,10kg\n", "'5kg' is not a number"),
        ("width,höhe,label\n1,2,1 year\n1,3,10 years\n", "'1 year' is not a number"),
        ("width,höhe,label\n1,2,3 Jan 2020\n1,3,4-Feb-20\n", "'3 Jan 2020' is not a number"),
        ("width,höhe,label\n1,2,2020-01-03T10:00:00Z\n", "is not a number"),
        ("width,höhe,label\n1,-,0\n1,-,0\n", "row 2, column 'höhe': the value is missing"),
        ('width,höhe,label,tags\n1.250,2,0,"3,4"\n', "'1.250' may have a decimal"),
        ("day;width;höhe;label\n01.02;1.250;2;0\n", "'1.250' may have a decimal"),
        ("width höhe label\n1 1.5 2 0\n", "row 2 has 4 cells, but the header in row 1 has 3"),
        ("width,höhe,label\n1,2,$5\n1,3,$6\n", "row 2, column 'label': .* is not a number"),
        ("width,höhe,label\n1,a,0\n1,b,0\n1,c,0", "given 4: .*\n.*\n.*'höhe' is text"),
    ],
)
def test_refusals_name_the_place_and_the_cause(read, content, message):
    with pytest.raises(ga.GraphadError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("rows", "section"),
    [
        ('"1,234.5","2,000",0', {}),
        ('"1.234,5",2.000,0', {}),
        ('"1 234,5",2\N{NO-BREAK SPACE}000,0', {}),
        ("1'234.5,2D+3,0", {}),
        ('1234.5,"2,000",0', {"decimal": "point"}),
    ],
)
def test_thousands_separators(read, rows, section):
    assert read(f"width,höhe,label\n{rows}\n", **section)["x"].tolist() == [[1234.5, 2000]]


def test_the_spec_settles_what_the_file_does_not(read):
    table = "width;höhe;label\n1.250;2;0\n"
    assert [read(table, decimal=each)["x"][0, 0] for each in ("point", "comma")] == [1.25, 1250]
    for title in ("", "A title\n", "width höhe label\n"):
        arrays = read(f"{title}1.5 2 0\n3 4 1\n", header=["width", "höhe", "label"])
        assert arrays["x"].tolist() == [[1.5, 2], [3, 4]]


def test_a_column_that_is_not_read_does_not_overrule_the_stated_mark(read):
    assert read("day;width;höhe;label\n01.02;1.250;2;0\n", decimal="comma")["x"][0, 0] == 1250


def test_codes_with_a_digit_are_classes(read):
    assert read("width,höhe,label\n1,2,2nd\n1,3,1st\n")["label"].tolist() == [1, 0]


def test_a_first_row_without_numbers_is_no_title(read):
    arrays = read("?,NA,b\n3,4,a\n", header=["width", "höhe", "label"], missing="keep")
    assert arrays["label"].tolist() == [1, 0]


def test_globs_find_the_header(tmp_path):
    (tmp_path / "table.csv").write_text("Report, May\np1,p2\n1,2\n")
    model = ga.loads("inputs: {x: [batch, 2]}\nvertices: {y: -x}\ndata: {columns: {x: 'p*'}}")
    assert ga.load_data(model, tmp_path / "table.csv")["x"].tolist() == [[1, 2]]


@pytest.mark.parametrize("loss", ["mse(w * x, y)", "mse(w * x, log(y))", "sum((y - w * x) ** 2)"])
@pytest.mark.parametrize("unused", ["", ", z: [batch]"])
def test_a_target_never_gets_the_mean(loss, unused):
    model = ga.loads(
        f"inputs: {{x: [batch], y: [batch]{unused}}}\nparams: {{w: 1}}\n"
        f"vertices:\n  error: {loss}\nloss: error\ndata: {{missing: mean}}"
    )
    with pytest.warns(ga.GraphadWarning, match="missing values: 3"):
        arrays = ga.load_data(model, {"x": [1, np.nan, 1], "y": [1, 2, np.nan], "z": [0, 0, 0]})
    assert (arrays["x"].tolist(), arrays["y"].tolist()) == ([1, 1], [1, 2])


def test_classes_are_known_under_another_spelling_of_their_column(tmp_path, recwarn):
    (tmp_path / "table.csv").write_text("SHIRT_SIZE\nL\n")
    data = "data: {columns: {x: Shirt size}, classes: {Shirt size: [S, L]}}"
    model = ga.loads(f"inputs: {{x: [batch]}}\nvertices: {{y: 2 * x}}\n{data}")
    assert ga.predict(model, tmp_path / "table.csv")["y"].tolist() == [2]
    assert not recwarn


def test_a_glob_takes_neither_the_index_nor_the_target(read):
    assert read(",a,label,b\n0,5,1,6\n", "*")["x"].tolist() == [[5, 6]]


def test_columns_fill_the_axes_around_the_batch(read):
    table = "a,b,c,d,label\n1,2,3,4,0\n5,6,7,8,0\n"
    assert read(table, "?", [2, "batch", "n"])["x"][1].tolist() == [[3, 4], [7, 8]]
    with pytest.raises(ga.GraphadError, match=r"takes 3 of the columns .* given 4"):
        read(table, "?", ["batch", 3])


def test_missing_values_follow_the_policy(read):
    table = CLEAN.replace("1.5", "")
    np.testing.assert_equal(read(table, missing="keep")["x"][0], [np.nan, 2])
    with pytest.warns(ga.GraphadWarning, match="missing values: 2"):
        assert read(table, missing="drop")["label"].tolist() == [1]


def test_written_tables_keep_their_digits_and_their_text(tmp_path):
    arrays = {"y": np.float32([[0.1, -2], [3, 1e-9]]), "=cmd": np.array(7)}
    write_arrays(tmp_path / "out.csv", arrays)
    assert (tmp_path / "out.csv").read_text() == "y[0],y[1],'=cmd\n0.1,-2.0,7\n3.0,1e-09,7\n"
    write_arrays(tmp_path / "out.npz", {"file": arrays["y"]})
    with np.load(tmp_path / "out.npz") as archive:
        np.testing.assert_equal(archive["file"], arrays["y"])


def test_json_has_no_bare_nan():
    value = {"a": np.array([1, np.nan]), "b": [np.float32("inf"), float("nan"), np.bool_(True)]}
    assert strict_json(value) == '{"a": [1.0, null], "b": [null, null, true]}'


def test_written_text_stays_text(tmp_path):
    names = np.array(["=1+1", " @x", "007", "1-2", "a, b", "é"])
    write_arrays(tmp_path / "out.csv", {"class": names, "y": -np.ones(6, int)})
    lines = (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()[1:]
    assert lines == ["'=1+1,-1", "' @x,-1", "'007,-1", "'1-2,-1", '"a, b",-1', "é,-1"]
