import numpy as np
import pytest
from PIL import Image
from support import DATA, needs_data

from reqward.envs.driving import FollowLeaderVectorEnv
from reqward.envs.driving.load import load_track
from reqward.envs.driving.track import distances, rows, tangents
from reqward.errors import InputError

HEADER = "# x_m, y_m, w_tr_right_m, w_tr_left_m\n"
TURN = np.linspace(0, 2 * np.pi, 100, endpoint=False)
MAP = "image: ring.pgm\nresolution: 0.05\norigin: [1.0, -6.0, 0.0]\nfree_thresh: 0.25\n"


def line(points, right=0.5, left=1.0):
    return HEADER + "".join(f"{p.real:.4f}, {p.imag:.4f}, {right}, {left}\n" for p in points)


CIRCLE = line(4 * np.exp(1j * TURN))


def load(folder, text, name="track.csv"):
    (folder / name).write_bytes(text.encode())
    return load_track(folder / name)


def ring():
    """As SLAM saves it: free from 3 to 4.5 m around pixel (120, 140) from the lower left, which
    is (7, 1) in the world, then walls, and then the grey of unknown space."""
    radius = 0.05 * np.hypot(np.arange(240) - 119.5, np.arange(260)[::-1, None] - 139.5)
    return np.select([abs(radius - 3.75) < 0.75, abs(radius - 3.75) < 0.85], [254, 0], 205).astype(
        np.uint8
    )


def load_map(folder, pixels, text=MAP, image="ring.pgm"):
    Image.fromarray(pixels).save(folder / image)
    return load(folder, text.replace("ring.pgm", image), "ring.yaml")


def radii(track, middle=0):
    return abs(track.walls[:, 0] + 1j * track.walls[:, 1] - middle)


@pytest.mark.parametrize("name", ["hall", "lab"])
def test_an_indoor_track_turns_both_ways(name):
    onward = tangents(load_track(name).centre)
    turns = np.degrees(np.angle(np.roll(onward, -1) / onward))
    assert turns.sum() == pytest.approx(360)
    assert turns[turns < 0].sum() < -85


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n,,,\r\n",
        lambda text: text.replace(", ", ";").replace(".", ",").replace("# ", ""),
        lambda text: "My track\n\n" + text.replace(", ", "\t"),
        lambda text: text.replace(",", "").split("\n", 1)[1],
        lambda text: text + text.splitlines()[1],
        lambda text: "\n".join(",".join(x.split(", ")[::-1]) for x in text[2:].splitlines()),
    ],
)
def test_a_centre_line_has_its_walls_to_the_right_and_left(save, tmp_path):
    track = load(tmp_path, save(CIRCLE))
    assert track.length == pytest.approx(8 * np.pi, rel=1e-3)
    assert track.centre[0] == 4
    assert set(radii(track).round(1)) == {4 + 0.5, 4 - 1.0}


def test_a_sharp_corner_leaves_no_loop_in_the_inner_wall(tmp_path):
    track = load(tmp_path, line(np.array([0, 10, 10 + 10j, 10j]), 1, 1))
    assert track.wall_distance.min() > 0.85
    assert distances(np.array([5 + 5j]), track.walls) == pytest.approx(4, abs=0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has 0 points"),
        (CIRCLE + "1, 2\n", r"track.csv:102: this row has 2 columns"),
        (CIRCLE.replace("4.0000", "nan", 1), r'track.csv:2: x_m is "nan"'),
        (CIRCLE.replace("4.0000", "#DIV/0!", 1), 'x_m is "#DIV/0!"'),
        (CIRCLE.replace("0.5,", "-0.5,"), "must be above 0"),
        (line(4 * np.exp(0.6j * TURN)), "is no loop"),
        (line(4000 * np.exp(1j * TURN)), "limits are 8 and 2000 m"),
        (line(4 * np.exp(1j * TURN), 0.1, 0.1), "narrower"),
        (line(4 * np.exp(1j * TURN), 1, 6), "too wide"),
        (line(12 * np.sin(TURN) + 5j * np.sin(2 * TURN)), "a wall blocks the centre line near"),
        (" " * 2**22 + CIRCLE, "over the limit of 4 MB"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_centre_line_is_explained(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize(
    ("pixels", "text", "image"),
    [
        (ring(), MAP, "ring.pgm"),
        (ring(), MAP.replace("image: ", "image: /moved/away/"), "ring.pgm"),
        (np.where(ring() == 0, 0, 255).astype(np.uint8), MAP, "ring.png"),  # F1TENTH's manner
        (np.dstack([255 - ring()] * 3), MAP + "negate: 1", "ring.png"),
        (ring().astype(np.uint16) * 257, MAP, "ring.png"),
        (np.rot90(ring(), -1), MAP.replace("1.0, -6.0, 0.0", "13, -6, 1.5707963"), "ring.pgm"),
    ],
    ids=["slam", "moved", "white", "negated", "16 bits", "turned"],
)
def test_a_maps_centre_line_is_found(pixels, text, image, tmp_path):
    track = load_map(tmp_path, pixels, text, image)
    assert abs(track.centre - (7 + 1j)) == pytest.approx(3.75, abs=0.04)
    assert abs(radii(track, 7 + 1j) - 3.75) == pytest.approx(0.75, abs=0.04)
    assert abs(track.centre[0]) == pytest.approx(abs(7 + 1j) - 3.75, abs=0.04)
    assert np.angle((track.centre[1] - 7 - 1j) / (track.centre[0] - 7 - 1j)) > 0


def test_a_yellow_wall_is_a_wall(tmp_path):
    """Its channels' mean of 170 is an occupancy of 0.33; its luma of 226 would be 0.11."""
    pixels = np.where(ring()[..., None] == 254, 254, [255, 255, 0]).astype(np.uint8)
    assert load_map(tmp_path, pixels, image="ring.png").length == pytest.approx(23.56, abs=0.1)


def hall(*walls):
    """A room of 16 m by 6 m, in pixels of 0.05 m, with a thin wall along its middle."""
    pixels = np.pad(np.pad(np.full((120, 320), 254, np.uint8), 2), 20, constant_values=254)
    pixels[81:83, 82:282] = 0
    for place, shade in walls:
        pixels[place] = shade
    return pixels


@pytest.mark.parametrize(
    "gap",
    [np.s_[81:83, 200:205], np.s_[81:83, 120:122], np.s_[20:22, 100:104]],
    ids=["inner", "slit", "outer"],
)
def test_a_gap_narrower_than_the_car_is_closed(gap, tmp_path):
    whole = load_map(tmp_path, hall()).length
    assert load_map(tmp_path, hall((gap, 254))).length == pytest.approx(whole, abs=0.1)


def test_a_blocked_lap_is_refused_and_not_replaced_by_one_round_a_post(tmp_path):
    blocked = hall((np.s_[22:78, 180:182], 0), (np.s_[110:114, 150:154], 0))
    with pytest.raises(InputError, match=r"does not fit between the walls near x = 10\.\d"):
        load_map(tmp_path, blocked)


@needs_data
def test_the_lap_goes_round_a_wall_with_a_gap():
    assert load_track(DATA / "tracks/gap_in_wall/map.yaml").length == pytest.approx(39.9, abs=0.15)


def test_a_centre_line_beside_the_map_is_taken_if_it_fits(tmp_path):
    beside = tmp_path / "ring_centerline.csv"
    beside.write_text(line(7 + 1j + 3.5 * np.exp(-1j * TURN)))
    track = load_map(tmp_path, ring())
    assert track.centre[0] == 10.5 + 1j
    assert track.wall_distance == pytest.approx(0.5, abs=0.06)
    beside.write_text(CIRCLE)
    with pytest.raises(InputError, match="leaves its free space"):
        load_map(tmp_path, ring())


def test_no_car_starts_on_an_obstacle(tmp_path):
    pixels = ring()
    pixels[116:124, 191:199] = 0  # a box of 0.4 m on the centre line, at (10.75, 1)
    load_map(tmp_path, pixels)
    env = FollowLeaderVectorEnv(300, tracks=tmp_path / "ring.yaml")
    _, info = env.reset(seed=0)
    assert 0.33 + 0.2 < np.hypot(info["x"] - 10.75, info["y"] - 1).min() < 1
    assert not env.step(np.zeros((300, 2)))[2].any()


@pytest.mark.parametrize(
    ("pixels", "text", "message"),
    [
        (ring(), "- 1", "names no image"),
        (ring(), MAP.replace("0.05", "-1"), "ring.yaml:2: resolution: should be greater than 0"),
        (ring(), MAP.replace("origin", "orgin"), "origin: field required"),
        (ring(), MAP.replace("ring.pgm", "gone.pgm"), "gone.pgm: cannot read the file"),
        (ring(), MAP.replace("ring.pgm", "ring.yaml"), "not an image"),
        (ring() * 0, MAP, "no free space"),
        (ring() * (np.arange(240) < 180).astype(np.uint8), MAP, "no free space that forms a loop"),
        (ring(), MAP.replace("0.05", "0.02"), "narrower"),
        (np.uint8(np.indices((400, 400)).sum(axis=0) % 2 * 255), MAP, "Erase specks"),
    ],
    ids=range(9),
)
def test_a_bad_map_is_explained(pixels, text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_map(tmp_path, pixels, text)


def test_a_huge_image_is_refused_unread(tmp_path):
    (tmp_path / "ring.pgm").write_bytes(b"P5 5000 5000 255 ")
    with pytest.raises(InputError, match="limit of 4096"):
        load(tmp_path, MAP, "ring.yaml")


@needs_data
@pytest.mark.parametrize(("name", "length"), [("Oschersleben", 260.71), ("Spielberg", 343.32)])
def test_a_race_track_is_the_same_from_its_line_and_from_its_map(name, length, tmp_path):
    folder = DATA / "tracks"
    given = load_track(folder / f"{name}_centerline.csv")
    assert given.length == pytest.approx(length, abs=0.01)
    assert np.median(given.wall_distance) == pytest.approx(1.1, abs=0.01)
    text = (folder / f"{name}_map.yaml").read_text()
    found = load(tmp_path, text.replace("image: ", f"image: {folder}/"), "alone.yaml")
    assert found.length == pytest.approx(length, rel=0.01)
    path = np.hstack([rows(given.centre), rows(np.roll(given.centre, -1))])
    assert np.quantile(distances(found.centre, path), 0.99) < 0.15


def corridor_to_the_edge(width):
    """The hall amid unknown space, with a side corridor that runs off the image."""
    pixels = hall()
    pixels[:20], pixels[-20:], pixels[:, :20], pixels[:, -20:] = [205] * 4
    pixels[70 : 70 + width, :22] = 254
    return pixels


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("width", [3, 20])
def test_the_images_edge_closes_a_corridor(width, turns, tmp_path):
    whole = load_map(tmp_path, hall()).length
    pixels = np.ascontiguousarray(np.rot90(corridor_to_the_edge(width), turns))
    assert load_map(tmp_path, pixels).length == pytest.approx(whole, abs=0.3)


def test_the_space_around_a_track_is_no_track(tmp_path):
    whole = load_map(tmp_path, hall()).length
    around = np.pad(hall(), ((2, 2), (2, 0)))  # it touches the edge on one side only
    assert load_map(tmp_path, around).length == pytest.approx(whole, abs=0.1)
    with pytest.raises(InputError, match="no free space that forms a loop"):
        load_map(tmp_path, hall((np.s_[20:22, 100:140], 254)))  # 2 m of the outer wall are gone
