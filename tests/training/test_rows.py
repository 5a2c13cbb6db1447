"""Which rows of a file are data: not its notes or summaries, and none is dropped in silence."""

import re
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import graphad as ga

REAL = Path(__file__).parents[3] / "shared" / "data" / "tables"
XY = [[1.5, 20], [2.5, 41], [4, 33]]
ROWS = "1.5,20\n2.5,41\n4,33\n"


def loaded(file, columns=("x", "y"), **section):
    """The array, and the numbers of the rows that were reported as skipped."""
    settings = {"data": {"columns": {"v": columns}, **section}}
    graph = ga.Graph([ga.input("v", ["batch", "n"])], dtype="float64", settings=settings)
    with warnings.catch_warnings(record=True, action="always") as caught:
        array = ga.load_data(ga.Model(graph), file)["v"]
    skipped = (re.search(r"fit the table: ([0-9, ]+)", str(each.message)) for each in caught)
    return array.tolist(), [int(n) for found in skipped for n in found[1].split(",")]


@pytest.fixture
def read(tmp_path):
    def read(text, *args, **section):
        (tmp_path / "t.csv").write_text(text, "utf-8")
        return loaded(tmp_path / "t.csv", *args, **section)

    return read


def led_by(*firsts, between=","):
    rows = (f"{first},{row}\n" for first, row in zip(firsts, ROWS.split(), strict=True))
    return "".join(rows).replace(",", between)


DAYS = ("2024-01-01", "2024-01-02", "2024-01-03")
FILES = {
    "units": ("x,y\ns,°C\n" + ROWS, [2]),
    "odd units": ("x,y\n[1/s],(m)\n-,%\n" + ROWS, [2, 3]),
    "rates": ("x,y\n1/s,10^3\n" + ROWS, [2]),
    "no units": ("id,x,y\n,-,-\n" + led_by(*"abc"), [2]),
    "logger": (
        '"TOA5","Site","CR1000","1234","CR1000.Std.32","CPU:a.CR1","5678","Hourly"\n'
        '"TIMESTAMP","RECORD","x","y"\n"TS","RN","Volts","Deg C"\n"","","Smp","Avg"\n'
        + led_by(*(f'"{day} 00:00:00",{i}' for i, day in enumerate(DAYS))),
        [3, 4],
    ),
    "buoy": ("#YY MM x y\n#yr mo m/s degT\n" + led_by(*["2024 01"] * 3, between="  "), []),
    "rdb": (
        "# Data for 1 site\n#\nagency\tday\tx\ty\n5s\t20d\t14n\t14n\n"
        + led_by(*(f"USGS,{day}" for day in DAYS), between="\t"),
        [4],
    ),
    "portal": (
        '"Data Source","Indicators",\n\n"Last Updated Date","2024-06-28",\n\n"Country","x","y",\n'
        + led_by("Aruba", "Chad", "Peru").replace("\n", ",\n"),
        [],
    ),
    "legend": (
        "geo,x,y\n" + led_by("BE", "DK", "FR") + "\nSpecial value\n:,not available\n",
        [6, 7],
    ),
    "padded": ("geo,x,y\n" + led_by("BE", "DK", "FR") + "Source: a survey,,\n", [5]),
    "markers": ("x y\n---- ----\n" + ROWS.replace(",", " ") + ">>>End of data<<<\n", [2, 6]),
    "trailer": (
        "x,y\n" + ROWS + "\nPoints,3\nOperator,Ann\n(c) Lab, 2001, all rights\n",
        [6, 7, 8],
    ),
    "strays": ("7,8\nx,y\n" + ROWS, [1]),
    **{
        f"{count} {name}": ("".join(map(line.format, range(count))) + "x,y\n" + ROWS, [])
        for count in (450, 5000)
        for name, line in {
            "lines": "A note {}\n",
            "comments": "# {}\n",
            "keys": "k{0},{0}\n",
        }.items()
    },
}


@pytest.mark.parametrize("name", FILES)
def test_files_of_instruments_and_portals(read, name):
    text, skipped = FILES[name]
    assert read(text) == (XY, skipped)


@pytest.mark.parametrize(
    "preamble",
    [
        "Spectrum\nx axis: nm\nPixels: 3\n>>>>>Begin Spectral Data<<<<<\n",
        "TITLE,run 4\nx,400\nNPOINTS,3\nXYDATA\n",
        "3\n",
        "Two words\n" * 5000,
    ],
    ids=range(4),
)
def test_a_preamble_with_no_header(read, preamble):
    assert read(preamble + ROWS, header=["x", "y"])[0] == XY


def test_settings_above_rows_without_a_header_are_reported(read):
    text = "Gain,5\n" * 450 + ROWS * 2
    array, skipped = read(text, header=["x", "y"])
    assert (array, skipped[0]) == (XY * 2, 1)
    with pytest.raises(ga.GraphadError, match=r"row 1, column 'x': 'Gain' stands above numbers"):
        read(text, ["y"], header=["x", "y"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n" + ROWS + "5", "row 5 has 1 cells"),
        ("x,y,start,step\nSequence,Volt,-6e-3,1e-5\n" + ROWS, "row 3 has 2 cells"),
        ("k,x,y,z\na,,1,2\n" + "".join(f"{k},1\n" for k in "bcd"), "row 3 has 2 cells"),
        ("x,y\nAnn,1\nBob,2\nSmith, John,5\n", "row 4 has 3 cells"),
        ("x y\nNew York 5\nRome 1\nOslo 2\n", "row 2 has 3 cells"),
        ("x,y\n" + ROWS + "5,oops\n", "row 5, column 'y': 'oops' is not a number"),
        ("x,y\n" + ROWS + "<0.1,<0.1\n", "row 5, column 'x': '<0.1' is not a number"),
        ("x,y\n" + ROWS + "A note\n" + ROWS, "row 5 has 1 cells"),
        ("t,x,y\n2023-12-31,ERR,ERR\n" + led_by(*DAYS), "row 2, column 'x': 'ERR' is not a"),
        ("k,x,y\ncat,lost,lost\n" + led_by("cat", "dog", "cat"), "row 2, column 'x': 'lost'"),
        ("k,x,y\n" + led_by("cat", "dog", "cat") + "dog\n", "row 5 has 1 cells"),
    ],
)
def test_a_faulty_row_of_data_is_no_note(read, text, message):
    with pytest.raises(ga.GraphadError, match=message):
        read(text)


def test_an_empty_row_in_one_column_is_a_missing_cell(read):
    with pytest.raises(ga.GraphadError, match="row 3, column 'x': the value is missing"):
        read("x\n1\n\n2\n3\n\n", ["x"])


def test_listed_classes_are_never_units(read):
    assert len(read("x\nmany\n1\n2\n1\n", ["x"], classes={"x": ["1", "2", "many"]})[0]) == 4


@pytest.mark.parametrize("mark", ["***", "*", "..", ":", "--", "\N{EM DASH}", "MM", "-999.0"])
def test_marks_of_missing_values(read, mark):
    text, listed = f"x,y\n{ROWS}{mark},{mark}\n", {"missing_values": ["MM", "-999"]}
    np.testing.assert_equal(read(text, missing="keep", **listed), ([*XY, [np.nan] * 2], []))
    with pytest.raises(ga.GraphadError, match="row 5, column 'x': the value is missing"):
        read(text, **listed)


@pytest.mark.skipif(not REAL.is_dir(), reason="needs ../shared/data")
@pytest.mark.parametrize(
    ("file", "columns", "count", "last"),
    [
        ("gistemp.csv", ["Year", "Dec"], 7, [2023, np.nan]),
        ("pvgis_hourly.csv", ["T2m", "WS10m"], 10, [-0.71, 0.28]),
        ("noaa_co2.txt", ["year", "mean"], 6, [1964, 319.62]),
        ("cams_mcclear.csv", ["TOA"], 4, [248215.0312]),
    ],
)
def test_real_files(file, columns, count, last):
    array, _ = loaded(REAL / file, columns, missing="keep")
    np.testing.assert_equal((len(array), array[-1]), (count, last))


@pytest.mark.parametrize(
    ("firsts", "row", "outcome"),
    [
        (["2024-01-01", "2024-01-03"], "# 2024-01-02,5,6", "reported"),
        (["1", "3"], "#2,5,6", "reported"),
        (["1", "3"], "# 2,5,6", "reported"),
        (["a", "b"], "#ff0000,5", "reported"),
        (["a", "b"], "#ff0000,,", "refused"),
        (["a", "b"], "# 12 Main St,NA,NA", "refused"),
        (["a", "b"], "# 12 Main St,5,6", "refused"),
        (["red", "blue"], "#ff0000,5,6", "refused"),
        (["#00ff00", "blue"], "#ff0000,5,6", "refused"),
        (["1", "3"], '"#2",5,6', "data"),
        (['"a\n#b"', "c"], '"# 12 Main St",5,6', "data"),
        (["#1", "#3"], "#2,5,6", "data"),
        (["#1", "#3"], "# a note, with, commas", "comment"),
        (["1", "3"], "# a note,,", "comment"),
        (["a", "b"], "#a note", "comment"),
    ],
)
def test_a_row_that_starts_with_a_hash_is_a_comment_unless_it_fits(read, firsts, row, outcome):
    rows = f"{firsts[0]},1,2\n{row}\n{firsts[1]},3,4\n"
    for above, section in [("id,x,y\n", {}), ("\n", {"header": ["id", "x", "y"]})]:
        if outcome == "refused":
            with pytest.raises(ga.GraphadError, match=r"'#.* starts a comment, or .*\n.*all_rows"):
                read(above + rows, **section)
            assert len(read(above + rows, all_rows=True, missing="keep", **section)[0]) == 3
        else:
            array = [[1, 2], *[[5, 6]] * (outcome == "data"), [3, 4]]
            assert read(above + rows, **section) == (array, [3] * (outcome == "reported"))


def test_a_remark_among_text_is_no_class(read):
    with pytest.raises(ga.GraphadError, match="'# second batch' starts a comment"):
        read("x,y\na,p\n# second batch, from Anna\nb,q\n")


NUMBERS = np.random.default_rng(0).normal(50, 10, (8, 2)).round(2)
NAMES = ["Ann", "Bob", "Cyril", "Dora", "Eve", "Finn", "Gus", "Hal"]


def summed_up(labels, *rows):
    lines = [f"{label},{x},{y}" for label, (x, y) in zip(labels, NUMBERS, strict=True)]
    return "\n".join(["id,x,y", *lines, *rows, ""])


@pytest.mark.parametrize("labels", [NAMES, range(8), "abababab"], ids=["names", "ids", "classes"])
@pytest.mark.parametrize("label", ["Summe", "合計", ""])
@pytest.mark.parametrize("statistic", [np.sum, np.mean, np.std, np.median, np.min, np.max])
def test_a_summary_is_known_by_its_arithmetic(read, labels, label, statistic):
    text = summed_up(labels, "{},{:.2f},{:.2f}".format(label, *statistic(NUMBERS, 0)))
    for spelt in (text, text.replace(",", ";").replace(".", ",") + "Source: a survey\n"):
        with pytest.raises(ga.GraphadError, match=r"row 10, column 'id': .* marks a summary"):
            read(spelt)
    assert len(read(text, all_rows=True)[0]) == 9


@pytest.mark.parametrize(
    ("text", "row"),
    [
        (summed_up(range(8), "CV,0.2,0.3"), 10),
        (summed_up(NAMES, "", "Trimmed,49,48"), 11),
        (summed_up(NAMES, "lo,{},{}\nhi,{},{}".format(*NUMBERS.min(0), *NUMBERS.max(0))), 10),
        (summed_up("abababab", "n,8,8"), 10),
        (summed_up(NAMES, "North,{:.2f},{:.2f}".format(*NUMBERS.sum(0)), *["Ivy,1,2"] * 20), 10),
        (summed_up(NAMES).replace("\n", "\nAll,{:.2f},{:.2f}\n".format(*NUMBERS.sum(0)), 1), 2),
        ("x,y\n1.25,20.51\n2.51,41.37\n4.13,33.02\n7.89,94.90\n", 5),
        ("x,y,note\n1.25,20.5,\n2.51,41.3,\n4.13,33.0,\n2.63,31.6,moyenne\n", 5),
    ],
    ids=range(8),
)
def test_other_summaries(read, text, row):
    with pytest.raises(ga.GraphadError, match=f"row {row}, .* marks a summary"):
        read(text)


def test_a_workbook_with_a_long_preamble_and_a_mean(tmp_path):
    book = openpyxl.Workbook()
    rows = [[name, *row] for name, row in zip(NAMES, NUMBERS.tolist(), strict=True)]
    for row in [*[["A note"]] * 450, ["id", "x", "y"], *rows, ["Ø", *NUMBERS.mean(0).tolist()]]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ga.GraphadError, match=r"row 460, .* holds the mean"):
        loaded(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    "rows",
    [
        "a,1,2 b,2,4 c,3,6",
        "Ann,1,10 Bob,3,30 Cyril,2,25",
        "S1,1.5,10 S2,3.5,30 S3,2.5,20",
        "a,0,0 b,0,0 c,0,0 d,0,0",
        "a,0,0 b,1,1.2345 c,2,2.4690 d,3,3.7035",
        "Mean,1,2 Kind,3,4 Mean,2,3",
        "1,1,1 2,1,2 1,2,3 2,2,4 X,3,1 X,1,9",
        "a,100,10 b,200,10 c,100,20 d,200,20 e,150,15",
        " ".join(f"s{i},{i},{i}" for i in range(2000)),
    ],
    ids=range(9),
)
def test_data_that_only_resembles_a_summary(read, rows):
    array, skipped = read("id,x,y\n" + rows.replace(" ", "\n"))
    assert (len(array), skipped) == (len(rows.split()), [])


SCORES = "Ann,92 Bob,70 Carla,87 Dmitri,86 Eve,56 Farid,58 Gus,97 Hana,96 Ivo,91"
REGIONS = "North,120,10 South,220,51 East,411,73 West,770,22"


def table_of(rows):
    """The text, and the names of its columns of numbers."""
    lines = [row.replace("_", " ") for row in rows.split()]
    columns = ["x", "y"][: lines[0].count(",")]
    return "\n".join([",".join(["id", *columns]), *lines]), columns


@pytest.mark.parametrize(
    ("rows", "label"),
    [
        (f"{SCORES} Jun,40 Mean,77", "Mean"),
        (f"{SCORES} Mittelwert,81", "Mittelwert"),
        (f"{SCORES} ,81", ""),
        (f"{SCORES} 平均,81.4", "平均"),
        (f"{SCORES} Yhteensä,733", "Yhteensä"),
        (f"{SCORES} SD,16", "SD"),
        (f"{SCORES} Min,56 Max,97", "Min"),
        (f"{SCORES} Keskiarvo,81 Hajonta,16", "Keskiarvo"),
        (f"{SCORES} ,81 ,16", ""),
        (f"{SCORES} Mean,81 CV,0.2", "Mean"),
        (f"{REGIONS} Total,1522,157", "Total"),
        (f"{REGIONS} Razem,1522,157", "Razem"),
        (f"{REGIONS} Razem,1521,39.5", "Razem"),
        (f"{REGIONS} 小計,1521,156 Up,5,6 Down,7,9 小計,12,15", "小計"),
        ("a,1 b,3 Subtotal,4 c,5 d,7 Subtotal,12", "Subtotal"),
        ("a,12 b,22 c,41 ,75 d,5 e,7", ""),
        ("North,12.1 South,22.5 East,41.3 West,7.7 Total,18.4", "Total"),
        ("a,5,1 b,9,4 Total,3,7", "Total"),
    ],
)
def test_summaries_with_few_digits(read, rows, label):
    with pytest.raises(ga.GraphadError, match=f"'{label}' marks a summary"):
        read(*table_of(rows))


@pytest.mark.parametrize(
    "rows",
    [
        f"{SCORES} Mary_Jo,56",
        f"{SCORES} Mary_Jo,81",
        f"{SCORES} Max,56",
        f"{SCORES} SD,60",
        f"{SCORES} Max,97 Noor,64",
        "Ann,4.99 Bob,120.50 Cyril,33.10 Dora,61.75 Eve,4.99",
        "Ann,92,230.25 Bob,70,175.25 Cyril,56,140.25 Dora,87,217.75 Eve,56,140.25",
        "S1,3 S2,5 S3,3 S4,4 S5,2 control,5",
        "ctl,4.4 ctl,5.6 " * 5 + "trt,4.8 trt,5.2 " * 5 + "blank,5.0",
        "ctl,5.4 ctl,5.6 ctl,5.6 low,5.3 low,5.2 low,5.1 high,5.4 high,5.1 high,5.3",
        "a,1.25,20.51 b,2.51,41.37 a,4.13,33.02 b,2.63,31.63",
        "corner,150,10.0 corner,170,10.0 corner,150,20.0 corner,170,20.0 centre,160,15.0",
        " ".join(f"0,{i},{j}" for i in range(40) for j in range(40)),
        " ".join(f"0,{2**i},{4 * 2**i}" for i in range(12)),
    ],
    ids=range(14),
)
def test_a_match_by_accident_is_data(read, rows):
    assert len(read(*table_of(rows))[0]) == len(rows.split())


def test_random_tables_are_seldom_refused(read):
    random, refused = np.random.default_rng(0), 0
    labels = [[*NAMES, "Ivy", "Mary Jo"], [*"aaaaabbbb", "blank"], "aaabbbcccc", range(10)]
    for index in range(400):
        numbers = random.integers(1, [6, 50, 5000][index % 3], (10, random.integers(1, 3)))
        rows = zip(labels[index % 4], *numbers.T, strict=True)
        try:
            read(*table_of(" ".join(",".join(map(str, row)).replace(" ", "_") for row in rows)))
        except ga.GraphadError:
            refused += 1
    assert refused < 2
