import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from modalcore import FileFormatError, InputError
from modalcore.io import read_table

DIALECTS = {
    "clean": "name,load,span\nA,1.5,-20\nB,1234.5,\nC,0.25,3\n",
    "byte-order mark and CRLF": "\ufeffname,load,span\r\nA,1.5,-20\r\nB,1234.5,\r\nC,0.25,3",
    "old Mac line ends": "name,load,span\rA,1.5,-20\rB,1234.5,\rC,0.25,3\r",
    "decimal commas": "name;load;span\nA;1,5;-20\nB;1234,5;\nC;0,25;3\n",
    "thousands points": "name;load;span\nA;1,5;-20\nB;1.234,5;\nC;0,25;3\n",
    "thousands commas": 'name,load,span\nA,1.5,-20\nB,"1,234.5",\nC,0.25,3\n',
    "quoted decimal commas": 'name,load,span\nA,"1,5",-20\nB,"1234,5",\nC,"0,25",3\n',
    "tabs": "name\tload\tspan\nA\t1,5\t-20\nB\t1234,5\t\nC\t0,25\t3\n",
    "aligned by blanks": "# name  load  span\n  A     1.5   -20\n  B  1234.5   nan\n  C    0.25     3\n",
    "ragged blanks": "name load span\r\n A \t1.5 -20 \r\n\r\nB 1234.5  NA\t\r\nC 0.25 3  ",
    "blanks after commas": "name, load, span\nA, 1.5, -20\nB, 1234.5, \nC , 0.25, 3\n",
    "title": "Load test, day 2\n\nname,load,span\nA,1.5,-20\nB,1234.5,\nC,0.25,3\n",
    "details": "sep=;\nRate;100;\nSite;Ghent;\n;;\nname;load;span\nA;1.5;-20\nB;1234.5;\nC;0.25;3\n",
    "units row": "name,load,span\n-,kN,m\nA,1.5,-20\nB,1234.5,\nC,0.25,3\n",
    "units in names": "name,load [kN],span (m)\nA,1.5,-20\nB,1234.5,\nC,0.25,3\n",
    "group row": ",Measured,\nname,load,span\nA,1.5,-20\nB,1234.5,\nC,0.25,3\n",
    "empty rows": "name,load,span\n\nA,1.5,-20\n,,\n  \nB,1234.5,\nC,0.25,3\n,,\n,,\n",
    "empty columns": ",name,load,span,\n,A,1.5,-20,\n,B,1234.5,,\n,C,0.25,3,\n",
    "letter case": "NAME,Load ,SPAN\nA,1.5,-20\nB,1234.5,\nC,0.25,3\n",
    "words for missing": "name,load,span\nA,+1.5,\u221220\nB,1.2345D3,#N/A\nC,.25,3.\n",
}


@pytest.mark.parametrize("text", DIALECTS.values(), ids=DIALECTS)
def test_dialects_give_the_same_table(read_text, text):
    table = read_text(text)
    assert [name.lower() for name in table.names] == ["name", "load", "span"]
    assert table.text("name").tolist() == ["A", "B", "C"]
    assert_array_equal(table.matrix(["load", "span"]), [[1.5, -20], [1234.5, np.nan], [0.25, 3]])


@pytest.mark.parametrize("dialect", ["units row", "units in names"])
def test_units(read_text, dialect):
    assert read_text(DIALECTS[dialect]).units == ("", "kN", "m")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no data rows"),
        ("a,b\n1.5,2\n2.5,3\n3.5\n", "'3.5' has 1 cells"),
        ("a,b\n" + "1.250,2.125\n" * 20 + "1.250,2.1", "cut off in its last number"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "decimal commas"),
        ("a;b\n1.234;2\n2.345;3\n", "could be decimal or separate thousands"),
        ("a\tb\n1,234\t2\n2,345\t3\n", "could be decimal or separate thousands"),
        ("a;b\n1,5;2\n2.5;3\n", "row 2 of column 'a' has '2.5'"),
        ("1,5\n2,25\n", "one number or two"),
        ("a,b\nabout 1,2.5\n2,3.5\n3,4.5\n", "row 1 of column 'a' has 'about 1'"),
        ("about 1,2.5\n2,3.5\n3,4.5\n", "has 'about 1'"),
        ("a,b\n1,2.5\n#DIV/0!,3.5\n3,4.5\n", "#DIV/0!"),
        ("a,b\n1,2.5\n2,3.5\na,b\n3,4.5\n4,5.5\n5,6.5\n", "row 3 of column 'a' has 'a'"),
        ("a,b\n1,2.5\n2,3.5\nTotal,6\n", "sums up"),
        ("a,a\n1,2.5\n", "more than one column"),
        ("7,3\n1.5,2.5\n2.5,3.5\n3.5,4.5\n", "names or data"),
        (b"a,b\n" + b"1.5,2\n" * 300 + b"\0" * 50, "NUL characters"),
    ],
)
def test_invalid_or_ambiguous_file_raises_with_cause(read_text, text, cause):
    with pytest.raises(FileFormatError, match=rf"table\.csv: .*{cause}"):  # noqa: PT012
        table = read_text(text)
        table.matrix(table.names)


def test_options_resolve_ambiguities(read_text):
    assert read_text("a;b\n1.234;2\n", decimal=".").numbers("a") == [1.234]
    assert read_text("a;b\n1.234;2\n", decimal=",").numbers("a") == [1234]
    assert read_text("1,5\n2,25\n", decimal=",").matrix(["1"]).tolist() == [[1.5], [2.25]]
    assert read_text("1,5\n2,25\n", decimal=".").matrix(["1", "2"]).tolist() == [[1, 5], [2, 25]]
    assert read_text("a\tb [°C]\n1\t2\n".encode("utf-16"), encoding="utf-16").units == ("", "°C")
    with pytest.raises(InputError, match="encoding"):
        read_text("a\n1\n", encoding="klingon")


def test_decimal_comma_after_the_sampled_rows(read_text):
    assert read_text("a\tb\n" + "0\t0\n" * 500 + "1,5\t2\n").numbers("a")[-1] == 1.5


def test_one_column_with_decimal_commas(read_text):
    assert read_text("load\n1,5\n-2\n0,25\n").numbers("load").tolist() == [1.5, -2, 0.25]


@pytest.mark.parametrize("header", ["time,101,102", "0,1,2", ",0,1"])
def test_numeric_header(read_text, header):
    table = read_text(header + "\n0,1.5,2.5\n" + "0.1,1.5,2.5\n" * 9)
    assert (table.names[1:], len(table)) == (tuple(header.split(",")[1:]), 10)


def test_file_without_header_keeps_first_row(read_text):
    table = read_text("0,0,0\n,1.5,\n1.5,2.5,3.5\n")
    assert (table.names, table.has_header, len(table)) == (("1", "2", "3"), False, 3)


def test_text_keeps_leading_zeros(read_text):
    assert read_text("record,x\n007,1.5\n010,2.5\n").text("record").tolist() == ["007", "010"]


def test_column_kinds(read_text):
    table = read_text("file,when,load,note\n2019_a.mat,2019-01-02,12 kN,ok\n2019_b.mat,2019-01-03,13 kN,\n")
    assert [table.kind(name) for name in table.names] == ["text", "time", "number", "text"]


@pytest.mark.parametrize("note", ["plain", "two\nlines"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_large_file_is_parsed_in_chunks(tmp_path, rng, note, line_end):
    frame = pd.DataFrame({"note": note * 9, "x": rng.normal(size=9000), "n": np.arange(9000)})
    frame.loc[::7, "x"] = np.nan
    frame.to_csv(tmp_path / "t.csv", index=False, lineterminator=line_end)
    table = read_table(tmp_path / "t.csv")
    assert_array_equal(table.matrix(["x", "n"]), frame[["x", "n"]])
    assert set(table.text("note")) == {note * 9}


@given(
    rows=st.lists(st.lists(st.floats(-1e6, 1e6) | st.just(np.nan), min_size=3, max_size=3), min_size=1),
    dialect=st.sampled_from([",.", ";,", "\t.", "|."]),
    title=st.sampled_from(["", "A title\n\n", "# one\n# two\n"]),
)
def test_random_numbers_are_read_exactly(tmp_path_factory, rows, dialect, title):
    path = tmp_path_factory.getbasetemp() / "property.csv"
    lines = [dialect[0].join(f"{value:.17e}".replace(".", dialect[1]) for value in row) for row in rows]
    path.write_text(title + dialect[0].join(["one", "two", "three"]) + "\n" + "\n".join(lines) + "\n")
    assert_array_equal(read_table(path).matrix(["one", "two", "three"]), rows)


@given(st.text(',;\t \n\r"12.-eab:/#', max_size=60))
def test_random_text_is_read_or_raises_format_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    path.write_bytes(text.encode())
    try:
        table = read_table(path)
        assert all(len(table.text(name)) == len(table) for name in table.names)
        table.matrix(table.names)
    except FileFormatError as error:
        assert "noise.csv" in str(error)  # noqa: PT017


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("plain_row_count", [0, 3000])
@pytest.mark.parametrize("header", ["Stütze;Träger [m/s²]", "name;load"])
def test_encoding_is_detected(read_text, encoding, plain_row_count, header):
    text = f"{header}\r\n" + "Mitte;0,5\r\n" * plain_row_count + "Süd \N{EN DASH} 5 €;1,5\r\n"
    table = read_text(text.encode(encoding))
    assert table.headers == tuple(header.split(";"))
    assert table.text(table.names[0])[-1] == "Süd \N{EN DASH} 5 €"
    assert table.numbers(table.names[1])[-1] == 1.5


def test_encoding_option_overrides_detection(read_text):
    content = "прогиб,x\n1.5,2\n".encode("cp1251")
    assert read_text(content, encoding="cp1251").names[0] == "прогиб"
    with pytest.raises(FileFormatError, match="not utf-8 text"):
        read_text(content, encoding="utf-8")


def test_gzip(read_text):
    content = gzip.compress(b"a,b\n1.5,2\n2.5,3\n")
    assert read_text(content, "table.CSV.gz").numbers("b").tolist() == [2, 3]
    with pytest.raises(FileFormatError, match="cut off"):
        read_text(content[:-6], "table.csv.gz")


HEADER_BLOCKS = {
    "keyed rows, units last": "Channel,deck,pier\nSerial,SN-A,SN-B\nSensitivity,101.3,99.8\nUnit,g,g",
    "keyed rows, units first": "Channel,deck,pier\nUnit,g,g\nSerial no.,1234,1235\nGain,10,20",
    "units above names": "Units,g,g\nSerial,SN-A,SN-B\nName,deck,pier",
    "unknown keys": "Time,deck,pier\nFarbe,rot,blau\nWert,101.3,99.8\nOrt,Nord,Ost\ns,g,g",
    "unknown keys last": "Time,deck,pier\ns,g,g\nMax,0.5,0.3\nEmpfindlichkeit,101.3,99.8",
    "serial numbers": "x,deck,pier\nSN1230,SN1234,SN1235\ns,g,g",
    "settings": "Time 1 - default rate,deck,pier\ns,g,g\ndt =5 ms,dt =5 ms,dt =5 ms\nslot 0,slot 1,slot 2\n",
    "Campbell": '"TOA5","site","CR6","12","Std"\n"TIMESTAMP","deck","pier"\n"TS","g","g"\n"","Smp","Smp"',
    "ragged title": "Logger 7\nSite,Ghent,north span,pier 2,2024\nRate,200\n12\n\nx,deck [g],pier [g]",
    "long title": "".join(f"setting {index},{index}.5\n" for index in range(300)) + "x,deck (g),pier (g)",
}


@pytest.mark.parametrize("block", HEADER_BLOCKS.values(), ids=HEADER_BLOCKS)
def test_names_and_units_are_found_among_metadata_rows(read_text, block):
    table = read_text(block + "\n" + "".join(f"{index / 200},0.5,-1.5\n" for index in range(200)))
    assert (table.names[1:], table.units[1:], len(table)) == (("deck", "pier"), ("g", "g"), 200)


@pytest.mark.parametrize("cell", ["28 ℃, 81 µm", "2nd floor", "3 of 12"])
def test_text_that_starts_with_a_number_is_text(read_text, cell):
    assert read_text(f'note,x\n"{cell}",1.5\n"{cell}",2.5\n').kind("note") == "text"


@pytest.mark.parametrize(
    "text", ["a,b\n1.5,2\n3.5\n" + "2.5,3\n" * 9, "a,b\n" + "2.5,3\n" * 9 + "End of data\n"]
)
def test_complete_file_with_a_stray_row_is_not_called_cut_off(read_text, text):
    with pytest.raises(FileFormatError, match="correct or delete the row") as raised:
        read_text(text)
    assert "cut off" not in str(raised.value)


@pytest.mark.parametrize("n_rows", [1, 5])
def test_text_cell_that_ends_in_a_number_is_not_split_at_its_space(tmp_path, n_rows):
    (tmp_path / "sensors.csv").write_text("node,component,type\n" + "7,z,PCB 393\n" * n_rows)
    assert read_table(tmp_path / "sensors.csv").text("type").tolist() == ["PCB 393"] * n_rows
