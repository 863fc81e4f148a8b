import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from npyolo import YOLO, Line, Results, Zone
from npyolo.cli import main
from npyolo.demo import MODEL
from npyolo.media.frame import VideoInfo
from npyolo.media.video.reader import read_video
from npyolo.predict.options import Options
from npyolo.track.follower import Follower
from npyolo.track.tracks import TrackStore
from tests.media.clips import write_clip
from tests.track.test_track import COUNT, SIZE, sliding

PICTURE, SQUARE = np.full((400, 400, 3), 90, np.uint8), [(100, 100), (300, 100), (300, 300), (100, 300)]


def frame(index, feet, source=0, path="a.mp4"):
    """`feet` is {id: (x, y)}, of boxes of 20 × 40. Even ids are cars."""
    rows = np.array([[x - 10, y - 40, x + 10, y, i, 0.9, 1 - i % 2] for i, (x, y) in feet.items()]).reshape(-1, 7)
    result = Results(PICTURE, path, {0: "person", 1: "car"}, boxes=rows, video=VideoInfo(index, index / 10, 10))
    result.source = source
    return result


def walk(counter, places):
    """The events of one person. None is a frame without them."""
    frames = (frame(t, {1: place} if place else {}) for t, place in enumerate(places))
    return [event for one in frames for event in counter.update(one)]


def directions(events):
    return [event["direction"] for event in events]


def test_crossings_are_counted_by_direction_and_class():
    line = Line((0, 200), (400, 200), "door")
    results = [frame(t, {1: (50, 300 - 40 * t), 2: (150, 140 + 40 * t), 3: (250, 100)}) for t in range(5)]
    events = [event for result in results for event in line.update(result)]
    assert (line.counts, line.in_count, line.out_count) == ({"in": {"person": 1}, "out": {"car": 1}}, 1, 1)
    common = {"counter": "door", "source": 0, "frame": 3, "time": 0.3}
    assert events == results[3].events
    assert events == [
        {"direction": "in", "track_id": 1, "class": 0, "name": "person", **common},
        {"direction": "out", "track_id": 2, "class": 1, "name": "car", **common},
    ]
    assert [str(result.tallies[0]) for result in results[2:4]] == ["door: 0 in, 0 out", "door: 1 in, 1 out"]


@given(st.integers(0, 2**32 - 1), st.sampled_from([("box", 220), ("center", 220), ("bottom", 200)]))
def test_someone_who_stands_on_a_border_counts_once(seed, case):
    anchor, y = case
    jitter = np.random.default_rng(seed).uniform(-2.5, 2.5, 60)
    places = [(200, 280), *((200, y + dy) for dy in jitter), (200, 150)]
    assert directions(walk(Line((0, 200), (400, 200), anchor=anchor), places)) == ["in"]
    if anchor != "box":
        assert directions(walk(Zone([(0, 0), (400, 0), (400, 200), (0, 200)], anchor=anchor), places)) == ["in"]


def test_going_around_an_end_is_no_crossing():
    places = [(150, 300), (350, 300), (350, 100), (150, 100), (150, 300)]
    assert directions(walk(Line((100, 200), (200, 200)), places)) == ["out"]


@pytest.mark.parametrize("gap, expected", [(30, ["in"]), (31, [])])
def test_the_ids_of_another_tracker_are_remembered_for_30_frames(gap, expected):
    assert directions(walk(Line((0, 200), (400, 200)), [(200, 300), *[None] * gap, (200, 100)])) == expected


def tracked(frames, **arguments):
    """Our tracker's results for `frame`s, in one call."""
    follower = Follower("detect", TrackStore(), Options.parse(arguments, "track"))
    follower.begin(is_video=True)
    for one in frames:
        one.update(boxes=one.boxes.data.numpy()[:, [0, 1, 2, 3, 5, 6]])
        yield follower(one)


@given(st.integers(0, 60), st.integers(0, 60))
def test_a_counter_remembers_a_track_for_as_long_as_the_tracker_does(buffer, gap):
    in_the_call, by_hand = Zone(SQUARE), Zone(SQUARE)
    frames = (frame(t, feet) for t, feet in enumerate([{1: (200, 200)}, *[{}] * gap, *[{1: (200, 200)}] * 2]))
    results = list(tracked(frames, tracker={"track_buffer": buffer}, counters=in_the_call))
    events = [event for result in results for event in result.events]
    assert directions(events) == (["in"] if gap <= buffer else ["in", "out", "in"])
    assert [event for result in pickle.loads(pickle.dumps(results)) for event in by_hand.update(result)] == events


@pytest.mark.parametrize("persist", [False, True])
def test_a_stay_goes_on_into_the_next_file_or_ends_with_its_own(persist):
    places, zone, first = [(x, 200) for x in range(280, 312, 2)], Zone(SQUARE), Zone(SQUARE, source=0)
    frames = [frame(t % 8, {1: place}, t // 8, f"{t // 8}.mp4") for t, place in enumerate(places)]
    results = list(tracked(frames, persist=persist, counters=[zone]))
    stays = [
        (event["source"], event["frame"], event["frames"], round(event["seconds"], 6))
        for result in results
        for event in result.events
        if event["direction"] == "out"
    ]
    assert stays == ([(1, 4, 12, 1.2)] if persist else [(0, 7, 7, 0.7), (1, 4, 4, 0.4)])
    assert (zone.in_count, zone.occupancy) == (len(stays), 0)
    assert directions([event for result in results for event in first.update(result)]) == ["in", "out"]


def test_a_zones_counts_add_up_over_videos_calls_and_cameras(model, tmp_path):
    (frames, boxes), zone = sliding(0), Zone([(0, 0), (SIZE, 0), (SIZE, 128), (0, 128)])
    clips = [write_clip(tmp_path / name, frames[:3], options={"crf": "10"}) for name in ("a.mp4", "b.mp4")]
    for source, persist, entered, inside in [
        (clips, False, 2, 1),
        (clips[0], True, 2, 1),
        (frames[0], False, 3, 1),
        (frames[0], "door", 4, 2),
        (frames[0], "yard", 5, 3),
        (frames[0], "door", 5, 3),
    ]:
        model.track(source, persist=persist, counters=zone, imgsz=SIZE)
        expected = [len(boxes) * count for count in (entered, entered - inside, inside)]
        assert [zone.in_count, zone.out_count, zone.occupancy] == expected


def test_results_that_are_counted_again_start_anew():
    line = Line((0, 200), (400, 200))
    results = list(tracked(frame(t, {1: (200, 260 - 5 * t)}) for t in range(16)))
    assert directions([event for result in results * 2 for event in line.update(result)]) == ["in", "in"]


def test_a_crossing_has_the_class_that_the_track_had_most_often():
    line, zone = Line((0, 200), (400, 200)), Zone(SQUARE)
    for t, (y, cls) in enumerate([(390, 1), (380, 0), (370, 0), (360, 0), (150, 1)]):
        result = frame(t, {1: (200, y)})
        result.boxes.data[:, -1] = cls
        line.update(result), zone.update(result)
    assert [event["name"] for event in result.events] == ["person", "person"]


@given(st.integers(0, 3), st.integers(130, 270), st.sampled_from([399, 400]))
def test_what_reaches_the_last_row_or_column_reaches_the_edge(turns, top, edge):
    def turned(x, y, last):
        for _ in range(turns):
            x, y = last - y, x
        return x, y

    line = Line(turned(top, 200, edge), turned(200, edge, edge))
    zone = Zone([(0, 0), (edge, 0), (edge, edge), (0, edge)])
    for t, x in enumerate(range(0, 400, 20)):
        result, corners = frame(t, {1: (0, 0)}), np.array([turned(x, 360, 400), turned(x + 20, 400, 400)])
        result.boxes.data[0, :4] = np.sort(corners, axis=0).ravel()
        line.update(result), zone.update(result)
        assert zone.occupancy == 1
    assert line.in_count + line.out_count == 1


@given(st.integers(1, 120), st.integers(0, 40), st.integers(1, 30), st.sampled_from([50, 200, 350]))
def test_a_path_that_jumps_a_narrow_zone_passes_through_it(step, start, depth, x):
    zone = Zone([(100, 200), (300, 200), (300, 200 + depth), (100, 200 + depth)])
    events = walk(zone, [(x, y) for y in range(start, 400, step)])
    assert directions(events) == (["in", "out"] if x == 200 else [])


def test_a_zone_gives_occupancy_and_the_time_spent_inside():
    zone, results = Zone(SQUARE), [frame(t, {1: (60 + 50 * t, 200), 2: (200, 250)}) for t in range(6)]
    occupancy = [(zone.update(result), zone.occupancy)[1] for result in results]
    assert occupancy == [1, 2, 2, 2, 2, 1]
    assert results[3].tallies[0].dwell == pytest.approx({1: 0.2, 2: 0.3})
    [left] = results[5].events
    assert (left["track_id"], left["direction"], left["frames"], left["seconds"]) == (1, "out", 4, pytest.approx(0.4))
    assert zone.counts == {"in": {"car": 1, "person": 1}, "out": {"person": 1}}


def test_one_who_vanishes_in_a_zone_has_left_when_last_seen_and_is_forgotten():
    zone = Zone(SQUARE)
    entered, left = walk(zone, [(200, 200), None, (200, 200), *[None] * 40])
    assert (entered["frame"], left["frame"], left["seconds"], zone.occupancy) == (0, 33, 0.2, 0)
    assert not zone._scenes[0].objects


@given(st.integers(0, 2**32 - 1))
def test_inside_is_what_pillow_fills(seed):
    rng = np.random.default_rng(seed)
    corners = [tuple(point) for point in rng.integers(1, 9, (7, 2)) * 45]
    mask, points = Image.new("L", (400, 400)), rng.integers(0, 80, (60, 2)) * 5
    ImageDraw.Draw(mask).polygon(corners, 1)
    ImageDraw.Draw(mask).line([*corners, corners[0]], 2, 5)  # Too close to call.
    result = frame(0, dict(enumerate(points.tolist())))
    Zone(corners).update(result)
    kinds = np.asarray(mask)[points[:, 1], points[:, 0]]
    assert {i for i in result.tallies[0].dwell if kinds[i] != 2} == set(np.flatnonzero(kinds == 1))


def test_the_same_id_in_another_camera_or_video_is_someone_else():
    everywhere, second = Line((0, 200), (400, 200)), Line((0, 200), (400, 200), source=1)
    below, above = {1: (200, 300)}, {1: (200, 100)}
    results = [frame(0, below), frame(0, above, 1), frame(1, above), frame(1, below, 1), frame(0, below)]
    for result in results:
        everywhere.update(result), second.update(result)
    assert (everywhere.in_count, everywhere.out_count, second.in_count, second.out_count) == (1, 1, 0, 1)
    assert [str(result.tallies[0]) for result in results[2:4]] == ["line: 1 in, 0 out", "line: 0 in, 1 out"]


def test_an_id_that_the_tracker_gives_out_again_is_someone_else(model):
    line, picture = Line((SIZE, 0), (SIZE, 128)), sliding(0)[0][0]
    for pad in ((0, SIZE), (SIZE, 0)):
        [result] = model.track(np.pad(picture, ((0, 0), pad, (0, 0)), "edge"), imgsz=2 * SIZE, counters=line)
        assert len(result) and result.tallies and not result.events


def test_an_object_leaves_a_zone_as_the_class_that_it_entered_as():
    zone, inside, outside = Zone(SQUARE), frame(0, {1: (200, 200)}), frame(1, {1: (350, 200)})
    outside.boxes.data[:, -1] = 1
    zone.update(inside), zone.update(outside)
    assert zone.counts == {"in": {"person": 1}, "out": {"person": 1}}


def test_frames_of_ones_own_have_the_time_that_they_are_given():
    zone = Zone(SQUARE)
    for t, x in enumerate([200, 250, 350]):
        result = frame(0, {1: (x, 200)}, source=t)
        result.video = None
        events = zone.update(result, time=100 + 3 * t)
    assert [(event["frames"], event["seconds"]) for event in events] == [(2, 6)]


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: Line((5, 5), (5, 5)), "one point"),
        (lambda: Line((0, 0.5), (1, 0.5)), "not fractions"),
        (lambda: Line((0, np.nan), (9, 5)), "takes points"),
        (lambda: Line(0, 5), "takes points"),
        (lambda: Line((0, 0), (9, 9), anchor="top"), "anchor must be"),
        (lambda: Zone([(0, 0), (5, 5), (9, 9)]), "three corners"),
        (lambda: Zone(SQUARE, source=-1), "source must be"),
        (lambda: Line((0, 540), (1920, 540)).update(frame(0, {})), "400 pixels wide"),
        (lambda: Zone(SQUARE).update(Results(PICTURE, "a", {}, boxes=[[0, 0, 9, 9, 1, 0]])), "use model.track"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_a_line_and_a_zone_are_drawn_where_they_are():
    result = frame(0, {})
    Line((0, 350), (400, 350)).update(result), Zone(SQUARE).update(result)
    drawn = result.plot()
    assert (drawn[[350, 335, 200, 300], [390, 200, 300, 200]] > 200).all()  # The line, its arrow, and two sides.
    assert (drawn[[200, 365], 200] == 90).all()


def test_the_command_counts_draws_and_reports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frames, boxes = sliding(0)
    write_clip(tmp_path / "a.mp4", frames, options={"crf": "10"})
    centres = (boxes[:, 0] + boxes[:, 2]) / 2
    x = centres.min() + 9  # The shapes move 22 pixels to the right.
    track = ["track", str(MODEL), "a.mp4", "--imgsz", str(SIZE), "--anchor", "center", "--line", f"{x},0,{x},128"]
    assert main([*track, "--zone", f"0:0,0,{SIZE},0,{SIZE},128,0,128", "--json", "--save"]) == 0
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    crossings = [event for record in records for event in record["events"] if event["counter"] == "line 1"]
    assert directions(crossings) == ["in"] * (centres < x).sum()
    line, zone = records[-1]["counts"]
    assert sum(line["in"].values()) == len(crossings) and zone["occupancy"] == len(boxes)
    saved = [one.image for one in read_video("runs/detect/track/a.mp4")]
    assert len(saved) == COUNT and saved[-1][90:120, round(x) - 1 : round(x) + 1].max(axis=1).mean() > 200
    assert main(track) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith(f"line 1: {len(crossings)} in (")
    assert main([*track, "--line", "1,2,3,4,5,6"]) == 2
    assert main([*track, "--line", "1:1,2,3,4"]) == 1
    assert "the sources are 0 to 0" in capsys.readouterr().err


def test_two_models_may_share_a_counter():
    (frames, boxes), zone = sliding(0), Zone([(0, 0), (SIZE, 0), (SIZE, 128), (0, 128)])
    models = [YOLO(MODEL, verbose=False) for _ in range(2)]
    for picture in frames[:4]:
        for one in models:
            one.track(picture, persist=True, counters=zone, imgsz=SIZE)
    assert (zone.in_count, zone.out_count, zone.occupancy) == (2 * len(boxes), 0, 2 * len(boxes))


def test_two_finished_calls_cannot_be_counted_in_turns(model):
    frames, boxes = sliding(0)
    first, second = (model.track(frames[:3], imgsz=SIZE) for _ in range(2))
    zone = Zone([(0, 0), (SIZE, 0), (SIZE, 128), (0, 128)])
    for result in [*first, *second, *first]:
        zone.update(result)
    assert (zone.in_count, zone.out_count) == (3 * len(boxes), 2 * len(boxes))
    zone.reset()
    with pytest.raises(ValueError, match="two finished calls in turns"):
        for result in [first[0], second[0], first[1]]:
            zone.update(result)
