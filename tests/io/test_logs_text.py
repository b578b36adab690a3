import numpy as np
import pytest
from numpy.testing import assert_array_equal

from qpilot import InputError, read_log
from qpilot._io.logs import log as limits
from qpilot._io.logs import text

CLEAN = "t,x,u\n0,1.5,-2\n0.5,1250.25,3\n1,0.125,4\n"
VALUES = [[1.5, -2], [1250.25, 3], [0.125, 4]]


@pytest.fixture
def read(tmp_path):
    def read(content, columns=("x", "u"), time="t", unit=None):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(path, columns, time, unit)

    return read


SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "    "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": 't,x,u\n0,"1,5",-2\n"0,5","1250,25",3\n1,"0,125",4\n',
    "thousands commas": CLEAN.replace("1250.25", '"1,250.25"'),
    "thousands points": "t;x;u\n0;1,5;-2\n0,5;1.250,25;3\n1;0,125;4\n",
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "typographic minus": CLEAN.replace("-", "−"),
    "title": "Rig 3, cold start\nRate,100\n\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "group names": "clock,plant,\n" + CLEAN,
    "unit row": CLEAN.replace("u\n", "u\ns,m,V\n"),
    "unit row of dashes": CLEAN.replace("u\n", "u\n-,-,-\n"),
    "settings below the header": CLEAN.replace("u\n", "u\nGain,10,10\n"),
    "savetxt": "# " + CLEAN.replace(",", " "),
    "units in names": CLEAN.replace("t,x,u", "T [s],X (m),u / V"),
    "units in aligned names": CLEAN.replace("t,x,u", "t [s],x (m),u").replace(",", "  "),
    "Latin-1 unit": CLEAN.replace("x", "x (°C)").encode("latin-1"),
    "name on two lines": CLEAN.replace("x", '"x\n(m)"'),
    "blank rows": CLEAN.replace("3\n", "3\n\n  \n,,\n") + ",,\n\n",
    "comment": CLEAN.replace("3\n", "3\n# paused, 3 s\n"),
    "comment of one word": CLEAN.replace("3\n", "3\n#paused\n"),
    "cut in quotes": CLEAN + '"1.5","0.\n',
    "repeated header": CLEAN.replace("3\n", "3\nt,x,u\n"),
    "trailing separator": CLEAN.replace("\n", ",\n").replace("u,", "u"),
    "text column": 't,x,u,note\n0,1.5,-2,"a, b\nc"\n0.5,1250.25,3\n1,0.125,4\n',
    "cut row": CLEAN + "1.5,0.2",
    "cut exponent": CLEAN + "1.5,0.2,1e-",
    "power loss": CLEAN + "\0" * 500,
    "total": CLEAN + "Total,1251.875,5\n",
}


@pytest.mark.parametrize("style", SAME)
@pytest.mark.parametrize("asked", [(["x", "u"], "t"), (["2", "3"], "1")], ids=["names", "numbers"])
def test_a_file_reads_the_same_however_it_is_saved(read, style, asked):
    log = read(SAME[style], *asked)
    assert_array_equal(log.values, VALUES)
    assert_array_equal(log.times, [0, 0.5, 1])
    assert [name[0].lower() for name in log.names] == ["x", "u"]


@pytest.mark.parametrize("header", ["", "0,1,2\n"])
def test_a_file_with_no_names_is_read_by_number(read, header):
    log = read(header + "0,1.5,2.5\n1,2.5,3.5\n", [3, 2], None)
    assert log.names == ("column 3", "column 2")
    assert log.times is None
    assert_array_equal(log.values, [[2.5, 1.5], [3.5, 2.5]])


def test_gaps_repeats_and_empty_cells_pass_through(read):
    log = read("t,x,u\n0,,on\n5,n/a,off\n5,#DIV/0!,1\n3,inf,1\n4,7\n,1e9,1\n")
    assert_array_equal(log.times, [0, 5, 5, 3, np.nan, np.nan])
    assert_array_equal(log.values.T, [[np.nan] * 5 + [1e9], [1, 0, 1, 1, np.nan, 1]])
    assert "Left 1 line empty for having too few cells (line 6)." in log.notes


def test_a_last_cell_that_lost_digits_is_dropped(read):
    rows = "".join(f"{k},1.000,2.125e-03\n" for k in range(9))
    assert len(read(f"t,x,u\n{rows}9,1.000,2.125e-0").values) == 9
    assert len(read(f"t,x,u\n{rows}9,1.000,2.125e-03").values) == 10


def test_an_exact_name_beats_a_loose_one(read):
    assert read("t,X,x,x (m)\n0,1,2,3\n", ["x", "X", "X (M)"]).values.tolist() == [[2, 1, 3]]


REFUSED = [
    (CLEAN.replace("x", "y"), "no column 'x'. The columns are: 't', 'y', 'u'"),
    ("t,x (m),x (mm),u\n0,1,2,3\n", r"could be 'x \(m\)' \(column 2\) or 'x \(mm\)'"),
    (CLEAN.replace("1250.25", "12 V"), "Line 3, column 'x': '12 V' is not a number"),
    (CLEAN.replace("\n0,", "\nabout 0,"), "Line 2, column 't'"),
    (CLEAN.replace(".", ","), "Line 2 has 4 cells"),
    (CLEAN.replace("t,", "t,a (m, rel),"), "header has 5 names"),
    ("t;x;u\n0;1,250;2\n1;2,500;3\n", "decimals or thousands"),
    ("t;x;u\n0;1,5;2\n1;2.5;3\n", "Line 3, column 'x'.*decimal mark"),
    (CLEAN.replace("1250", '"1250'), "Line 3 has a stray quote"),
    (CLEAN + "t,u,x\n2,3,4\n", "Line 5 starts a table with other columns"),
    ("t,x,u\n0,,1\n1,,2\n", "'x' holds no numbers"),
    ("t,x,u\n", "no rows"),
    ("", "empty"),
    (CLEAN.encode("utf-16"), "not UTF-8"),
    ("1," * 700_000, "longer than the limit"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_doubtful_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("columns", "message"),
    [(["x", "2"], "twice"), (["4"], "from 1 to 3"), (["0"], "from 1"), ([""], "empty")],
)
def test_a_wrong_request_is_refused(read, columns, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN, columns)


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    for path in (tmp_path / "none.csv", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            read_log(path, ["x"])


def test_size_limits(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 10)
    monkeypatch.setattr(text, "MAX_ROWS", 10)
    with pytest.raises(InputError, match="more rows than the limit"):
        read(CLEAN + "1,2,3\n" * 400)
    monkeypatch.setattr(limits, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="GB"):
        read(CLEAN)


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), (" ", ".")])
def test_a_long_file_is_exact_across_blocks(read, separator, mark):
    table = np.random.default_rng(0).normal(size=(20_000, 3))
    table[:12_000] = table[:12_000].round()  # the decimal mark shows only late
    table[15_000, 1] = np.nan
    lines = [separator.join(f"{value:.17g}".replace(".", mark) for value in row) for row in table]
    content = "\n".join([separator.join("txu"), *lines, ""])
    log = read(content)
    assert_array_equal(np.column_stack([log.times, log.values]), table)
    with pytest.raises(InputError, match="Line 14,002, column 't'"):
        read(content.replace(lines[14_000], f"?{lines[14_000]}"))


def test_real_logs_agree_with_numpy(data):
    for path in sorted((data / "logs").iterdir()):
        expected = np.loadtxt(path, delimiter=",", skiprows=1)
        log = read_log(path, range(2, expected.shape[1] + 1), 1)
        assert_array_equal(np.column_stack([log.times, log.values]), expected)
    log = read_log(data / "logs" / "tclab_mimo_1s.txt", ["temperature 1", "HEATER 2"], "time")
    assert log.names == ("Temperature 1 (degC)", "Heater 2 (%)")


def test_a_total_under_a_column_of_text_is_no_row(read):
    assert read("run,t,x,u\na,0,1,2\na,1,3,4\nTotal,1,4,6\n").values.tolist() == [[1, 2], [3, 4]]
    assert read("mode,t,x,u\nmean,0,1,2\nmean,1,3,4\n").values.tolist() == [[1, 2], [3, 4]]
