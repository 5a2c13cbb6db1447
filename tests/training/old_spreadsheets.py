"""The least `.ods` and `.xls` files that hold rows of numbers and text."""

import io
import struct
import zipfile

_SPACES = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for name in ("office", "table", "text", "manifest")
)
_END, _FREE = 0xFFFFFFFE, 0xFFFFFFFF  # in the table of a compound file's sectors


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def ods(rows, repeats=1):
    def cell(value):
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        opened = f'table:number-columns-repeated="{repeats}" office:value-type={kind}'
        return f"<table:table-cell {opened}><text:p>{value}</text:p></table:table-cell>"

    opened = f'<table:table-row table:number-rows-repeated="{repeats}">'
    table = "".join(f"{opened}{''.join(map(cell, row))}</table:table-row>" for row in rows)
    content = (
        f"<office:document-content {_SPACES}><office:body><office:spreadsheet>"
        f'<table:table table:name="one">{table}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    members = {"mimetype": "application/vnd.oasis.opendocument.spreadsheet", "content.xml": content}
    return zipped(members | {"META-INF/manifest.xml": f"<manifest:manifest {_SPACES}/>"})


def xls(rows):
    """BIFF8 records, as the one stream of a compound file."""

    def record(kind, body=b""):
        return struct.pack("<HH", kind, len(body)) + body

    def cell(row, column, value):
        place = struct.pack("<HHH", row, column, 0)
        if isinstance(value, str):
            return record(
                0x204, place + struct.pack("<HB", len(value), 1) + value.encode("utf-16le")
            )
        return record(0x203, place + struct.pack("<d", value))

    def part(kind, body):
        return record(0x809, struct.pack("<HH12x", 0x600, kind)) + body + record(0xA)

    def book(offset):
        return part(5, record(0x85, struct.pack("<IHBB", offset, 0, 3, 0) + b"one"))

    cells = [cell(r, c, value) for r, row in enumerate(rows) for c, value in enumerate(row)]
    stream = (book(len(book(0))) + part(0x10, b"".join(cells))).ljust(4096, b"\0")
    assert len(stream) == 4096

    def entry(name, kind, child, start, size):
        text = f"{name}\0".encode("utf-16le")
        links = _FREE, _FREE, child
        return struct.pack("<64sHBB3I36xIQ", text, len(text), kind, 1, *links, start, size)

    # Sector 0 is the table, 1 the directory, and 2 to 9 the stream.
    mark = bytes.fromhex("d0cf11e0a1b11ae1")
    counts = 0, 1, 1, 0, 4096, _END, 0, _END, 0
    header = struct.pack("<8s16x5H6x9II", mark, 0x3E, 3, 0xFFFE, 9, 6, *counts, 0)
    table = struct.pack("<10I", 0xFFFFFFFD, _END, *range(3, 10), _END)
    directory = entry("Root Entry", 5, 1, _END, 0) + entry("Workbook", 2, _FREE, 2, len(stream))
    sectors = header.ljust(512, b"\xff"), table.ljust(512, b"\xff"), directory.ljust(512, b"\0")
    return b"".join([*sectors, stream])
