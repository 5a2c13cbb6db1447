"""Small files of every format that graphad reads, and ways to tamper with their structure."""

import gzip
import io
import json
import re
import struct
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import safetensors.numpy

from tests.fuzz.trying import flipped
from tests.training import old_spreadsheets

SPEC = """
inputs: {x: [batch, 2], y: {shape: [batch], dtype: int}}
vertices:
  logits: dense(batchnorm(x), 2)
  error: cross_entropy(logits, y)
outputs: [logits]
loss: error
data: {columns: {x: [a, b]}, missing: mean}
train: {optimizer: "adam(cosine(0.1))", epochs: 1, batch: 2, validation: 0.3, patience: 5}
"""
COLUMNS = {"a": [1.5, -2, 3, 4, 5, 0], "b": [0.25, 7, 8, 1e3, 2, 1], "y": list("pqppqq")}
ROWS = [list(COLUMNS), *map(list, zip(*COLUMNS.values(), strict=True))]
CSV = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
ARRAYS = {"x": np.array([COLUMNS["a"], COLUMNS["b"]]).T.copy(), "y": np.arange(6) % 2}


def written(write, *args, **keywords):
    file = io.BytesIO()
    write(file, *args, **keywords)
    return file.getvalue()


def xlsx(rows, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    return written(book.save)


def parquet(columns, **options):
    return written(lambda file: pyarrow.parquet.write_table(pa.table(columns), file, **options))


def tables():
    records = np.rec.fromarrays(COLUMNS.values(), names=list(COLUMNS))
    return {
        "plain.csv": CSV.encode(),
        "quoted.csv": ("Title\n\n" + re.sub(r"[^,\n]+", r'"\g<0>"', CSV) + "# end\n").encode(),
        "wide.tsv": CSV.replace(",", "\t").replace(".", ",").encode("utf-16"),
        "spaced.txt": ("# " + CSV.replace(",", "  ")).encode(),
        "packed.csv.gz": gzip.compress(CSV.encode(), mtime=0),
        "plain.parquet": parquet(COLUMNS, compression="none"),
        "lists.parquet": parquet({**COLUMNS, "c": [["u", "v"]] * 6}),
        "plain.npz": written(np.savez, **ARRAYS),
        "packed.npz": written(np.savez_compressed, **COLUMNS),
        "records.npy": written(np.save, records),
        "arrays.safetensors": safetensors.numpy.save(ARRAYS),
    }


def spreadsheets():
    old = {"book.xls": old_spreadsheets.xls(ROWS), "book.ods": old_spreadsheets.ods(ROWS)}
    return {"book.xlsx": xlsx(ROWS), **old}


def damaged(content, rng):
    """A zip file's checksums would stop most changes, so most are made to one of its members."""
    if not content.startswith(b"PK") or rng.random() < 0.3:
        return flipped(content, rng)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice([name for name in members if not re.search("theme|docProps", name)])
    numbers = list(re.finditer(rb"[0-9]+", members[name]))
    if numbers and rng.random() < 0.5:
        start, end = rng.choice(numbers).span()
        number = rng.choice([b"0", b"-1", b"1048576", b"4294967295", b"9" * 30])
        members[name] = members[name][:start] + number + members[name][end:]
    else:
        members[name] = flipped(members[name], rng)
    return old_spreadsheets.zipped(members)


def odd_arrays():
    kinds = ["?", "i1", "u8", ">i4", "f2", ">f8", "g", "c8", "U3", "S3", "V4", "M8[D]", "m8[s]"]
    kinds += ["f4,i4", [("a", "f4", 2), ("b", "f4"), ("y", "i4")], []]
    shapes = [(), (0,), (6,), (6, 0), (0, 2), (6, 2), (1,) * 40]
    yield from (np.ones(shape, kind) for kind in kinds for shape in shapes)
    yield from (np.full((6, 2), value) for value in (np.nan, np.inf, 1e300, -1, 2**63 - 1))
    yield from (np.empty(shape) for shape in [(10**15, 0), (0, 10**15), (0, 10**7, 10**7)])


def odd_columns():
    values = [None, True, b"\xff", "", [], [[]], [1, None], ["a"], {"k": 1}, float("inf"), 2**62]
    yield from (pa.array([value] * 6) for value in values)
    kinds = [pa.date32(), pa.timestamp("s", "UTC"), pa.duration("s"), pa.decimal256(70, 3)]
    yield from (pa.array([1, 2**31 - 1, None, 0, -(2**31), 1], kind) for kind in kinds)
    yield pa.array(np.ones(6, "f2"))
    yield pa.array([[1], [1, 2], None, [], [3], [4]])
    yield pa.array([[("k", 1)]] * 6, pa.map_(pa.string(), pa.int8()))
    yield from (pa.array(each).dictionary_encode() for each in (list("121212"), [1.5] * 6))


def split(content):
    end = 8 + struct.unpack_from("<Q", content)[0]
    return json.loads(content[8:end]), content[end:]


def joined(header, body):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


_JSON = [None, True, -1, 0, 1, 0.5, 10**30, float("nan"), "", "x", "\0", "9" * 5000, "-1", [], {}]
_JSON += [[0], [10**12], {"name": []}, {"name": "cosine", "arguments": 1}, "F8_E4M3", "I32", "C64"]


def edited(tree):
    """The JSON with each of its parts in turn removed, or replaced by one of each other kind."""
    yield from _JSON
    if isinstance(tree, dict):
        yield {**tree, "more": 1}
        for key, value in tree.items():
            yield {k: v for k, v in tree.items() if k != key}
            yield from ({**tree, key: each} for each in edited(value))
    elif isinstance(tree, list):
        for at, value in enumerate(tree):
            yield from ([*tree[:at], each, *tree[at + 1 :]] for each in edited(value))
