import math

import numpy as np
import pytest
from PIL import Image

import qpilot
from qpilot._io.maps import read_map
from qpilot._io.maps.scenario import read_scenario
from qpilot._tabular.navigation.grid import FREE, UNKNOWN, WALL

HEADER = "type octile\nheight 2\nwidth 3\nmap\n"
YAML = "image: map.png\nresolution: 0.5\norigin: [1, 2, 0]\noccupied_thresh: 0.65\nfree_thresh: 0.196\n"


@pytest.fixture
def write(tmp_path):
    def write(text, name="map.txt"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write


@pytest.fixture
def ros(tmp_path, write):
    def ros(pixels, extra="", dtype=np.uint8):
        """Later keys override earlier ones."""
        Image.fromarray(np.array(pixels, dtype)).save(tmp_path / "map.png")
        return write(YAML + extra, "map.yaml")

    return ros


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ".@G\nTS.\n",
        "\ufeff" + HEADER.replace("\n", " \r\n") + ".O. \r\n@..\r\n\r\n",
        "type octile\nwidth 3\nheight 2\nmap\n.@.\n@..",
        ".#.\n#..\n",
        "\n  .#.  \n  #..\n\n",
        " # \n#  \n",
        ". # .\n# . .\n",
        "010\n100\n",
        "0,1,0\n1,0,0\n",
        '"0"; "1"; "0";\r\n"1"; "0"; "0";\r\n;;;\r\n',
        "0\t100\t0\n100\t0\t0\n",
        "0.0e+00 1.0e+00 0.0e+00\n1.0e+00 0.0e+00 0.0e+00\n",
    ],
)
def test_one_grid_in_many_spellings(write, text):
    assert read_map(write(text)).terrain.tolist() == [[FREE, WALL, FREE], [WALL, FREE, FREE]]


def test_a_text_grid_marks_its_ends_and_unknown_space(write):
    result = qpilot.navigate(write("S?G\n...\n"))
    assert result.path.tolist() == [[0, 0], [0, 1], [1, 1], [2, 1], [2, 0]]


def test_a_row_of_spaces_is_a_row(write):
    assert qpilot.navigate(write("S#G\n   \n###\n")).length == 4


def test_water_is_not_entered_from_land(write):
    path = write(HEADER + ".WW\n...\n")
    assert qpilot.navigate(path, (1, 0), (2, 0)).length == 1
    assert qpilot.navigate(path, (0, 0), (2, 1)).length == 3
    with pytest.raises(qpilot.NotLearned, match="unreachable"):
        qpilot.navigate(path, (0, 0), (2, 0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER + "...\n", "1 rows, but its header says 2"),
        (HEADER + "...\n..\n", "line 6: this row has 2 cells, and needs 3"),
        (HEADER + "...\n.é.\n", "line 6: 'é' is not a cell"),
        ("type octile\nheight x\nwidth 3\nmap\n...", "must begin with four lines"),
        ("type octile\nheight 99999\nwidth 99999\nmap\n...", "A map needs 1 to 67,108,864"),
        ("0,1\n0,0.5\n", "line 2: '0.5' is not a cell"),
        ("0,,1\n0,0,1\n", "line 1: '' is not a cell"),
        pytest.param("0," * 2**20, "line 1: a row of separated cells may have", id="one endless row"),
        ("S.S\n..G\n", "more than one S"),
        ("...\n...\n", "marks no start"),
        ("###\n###\n", "0 free cells"),
        ("version 1\n", "is a scenario"),
        (b"\xff\xfe.\x00", "not UTF-8"),
    ],
)
def test_a_bad_grid_is_named(write, text, message):
    with pytest.raises(qpilot.InputError, match=message):
        qpilot.navigate(write(text))


def test_what_is_not_a_map_is_named(tmp_path):
    for source, message in [(tmp_path, "Cannot read"), ("map.pgm", "Give the .yaml"), ([1, 2], "two-dim")]:
        with pytest.raises(qpilot.InputError, match=message):
            read_map(source)


def test_too_large_is_refused_before_it_is_read(write, ros):
    with write("").open("r+b") as file:
        file.truncate(2**28)
    with pytest.raises(qpilot.InputError, match="larger than the limit"):
        read_map(file.name)
    for side in (9000, 900_000):
        write(f"P5 {side} {side} 255 ", "huge.pgm")
        with pytest.raises(qpilot.InputError, match="67,108,864"):
            read_map(ros([[0]], "image: huge.pgm"))
    with pytest.raises(qpilot.InputError, match="25,000,000 free cells"):
        qpilot.navigate(np.zeros((5000, 5000), bool), (0, 0), (1, 1))


@pytest.mark.parametrize(
    ("pixels", "extra"),
    [
        ([[254, 205, 0]], ""),
        ([[254, 205, 0]], "free_thresh: 0.25"),
        ([[254, 203, 0]], "free_thresh: 0.25\nmode: scale"),
        ([[1, 50, 255]], "negate: true\nfree_thresh: 0.25"),
        ([[255, 254, 0]], "free_thresh: 0\noccupied_thresh: 1"),
        ([[0, 255, 100]], "mode: Raw\nnegate: 1"),
        ([[(255, 255), (255, 0), (0, 255)]], ""),
        ([[(255, 255, 200), (255, 0, 255), (0, 0, 255)]], ""),
        ([[254, 205, 0]], "resolution: 0.05\t# metres\norigin:\t[0,\t0, 0]\t"),
        ([[254, 205, 0]], "image: /home/someone/maps/map.png"),
        ([[254, 205, 0]], r"image: C:\maps\map.png"),
        ([[254, 205, 0]], "origin: [0, 0, -nan]\nresolution: 5e-2"),
    ],
)
def test_ros_pixels(ros, pixels, extra):
    assert read_map(ros(pixels, extra)).terrain.tolist() == [[FREE, UNKNOWN, WALL]]


def test_sixteen_bits_and_no_thresholds(ros, write):
    ros([[65535, 205 * 257, 300]], dtype=np.uint16)
    path = write("image: map.png\nresolution: 1\norigin: [0, 0, 0]", "map.yml")
    assert read_map(path).terrain.tolist() == [[FREE, UNKNOWN, WALL]]


@pytest.mark.parametrize("head", ["", "%YAML:1.0\n---\n", "%YAML:1.0\n", "%YAML 1.2\n---\n"])
def test_a_low_occupied_thresh_needs_no_free_thresh(ros, write, head):
    ros([[255, 235, 225, 0]])
    path = write(f"{head}image: map.png\nresolution: 1\norigin: [0, 0, 0]\noccupied_thresh: 0.1", "map.yml")
    assert read_map(path).terrain.tolist() == [[FREE, FREE, WALL, WALL]]


def test_a_large_picture_is_read_whole(ros):
    is_wall = np.random.default_rng(0).random((700, 900)) < 0.5
    assert (read_map(ros(np.where(is_wall, 0, 254))).terrain == np.where(is_wall, WALL, FREE)).all()


def test_points_are_metres_in_a_turned_frame(ros):
    path = ros([[254, 254, 254], [254, 0, 0]], f"origin: [1, 2, {math.pi / 2}]")
    result = qpilot.navigate(path, (0.9, 2.1), (0.1, 3.4), radius=0.25)
    assert result.path.tolist() == [[0.75, 2.25], [0.25, 2.25], [0.25, 2.75], [0.25, 3.25]]
    assert (result.length, result.clearance) == (1.5, 0.25)


def test_unknown_space_is_never_crossed(ros):
    path = ros([[254, 205, 254]], "free_thresh: 0.25")
    with pytest.raises(qpilot.NotLearned, match="unknown space"):
        qpilot.navigate(path, (1.2, 2.2), (2.2, 2.2), radius=0)
    with pytest.raises(qpilot.InputError, match="is in unknown space"):
        qpilot.navigate(path, (1.7, 2.2), (2.2, 2.2), radius=0)
    with pytest.raises(qpilot.InputError, match="needs the robot's radius"):
        qpilot.navigate(path, (1.2, 2.2), (2.2, 2.2))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("resolution: 0,05", "resolution must be a number"),
        ("origin: [1, 2]", r"origin must be \[x, y, yaw\]"),
        ("origin: [nan, 2, 0]", "each part of origin"),
        ("mode: binary", "trinary, scale, raw"),
        ("free_thresh: 0.7", "must be below"),
        ("image: gone.png", "was not found"),
        ("image: map.yaml", "cannot be read as a picture"),
        ("origin: [", "not valid YAML"),
    ],
)
def test_a_bad_ros_map_is_named(ros, extra, message):
    with pytest.raises(qpilot.InputError, match=message):
        read_map(ros([[254]], extra))


@pytest.mark.parametrize("row", ["0\ta b.map\t3\t2\t0\t0\t2\t1\t2.41\r\n", "0 a.map 3 2 0 0 2 1 2.41"])
def test_scenario_rows(write, row):
    problems = read_scenario(write("version 1\n" + row), read_map(np.zeros((2, 3))))
    assert problems == [(2, (0, 0), (2, 1), 2.41)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "holds no problems"),
        ("0 a.map 3 2 0 0 2 1", "line 2: a row needs"),
        ("0 a.map 3 2 0 0 2 1 nan", "line 2: a row needs"),
        ("0 a.map 4 4 0 0 2 1 2", "a map of 4 × 4 cells"),
        ("0 a.map 3 2 0 0 2 1 2\n0 b.map 3 2 0 0 2 1 2", "for 2 maps"),
    ],
)
def test_a_bad_scenario_is_named(write, rows, message):
    with pytest.raises(qpilot.InputError, match=message):
        read_scenario(write("version 1\n" + rows), read_map(np.zeros((2, 3))))
