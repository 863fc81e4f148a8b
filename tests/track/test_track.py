"""Tracking from end to end, with the bundled detector on clips of sliding shapes."""

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from PIL import Image

from npyolo import YOLO
from npyolo.cli import main
from npyolo.demo import MODEL, make_scene
from npyolo.media.frame import Feed, Frame, VideoInfo
from npyolo.media.video.reader import read_video
from npyolo.predict.options import Options
from npyolo.results.results import Results
from npyolo.track.bytetrack import Settings
from npyolo.track.follower import Follower, read_settings
from npyolo.track.tracks import TrackStore
from npyolo.vision.overlap import box_iou
from npyolo_convert import save
from tests.media.clips import write_clip
from tests.media.servers import DROP, PASSWORD, Camera, MotionJpeg, serving

SIZE, COUNT, STEP = 192, 12, 2
TRACK = ["track", str(MODEL), "--imgsz", str(SIZE)]


def sliding(seed):
    """Frames in which a scene moves to the right, and its boxes in the first."""
    scene = make_scene(seed, (128, SIZE - 32), count=3, scale=1, gap=6)
    pads = [((0, 0), (STEP * t, 32 - STEP * t), (0, 0)) for t in range(COUNT)]
    return [np.pad(scene.image, pad, mode="edge") for pad in pads], scene.boxes


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model():
    opened = YOLO(MODEL, verbose=False)
    opened.overrides["imgsz"] = SIZE
    return opened


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return [
        write_clip(folder / f"{name}.mp4", sliding(seed)[0], options={"crf": "10"}) for seed, name in enumerate("ab")
    ]


def ids(results):
    return [result.boxes.id.int().tolist() for result in results]


def test_each_shape_keeps_its_id_and_leaves_a_trail(model, clips):
    results, truth = model.track(clips[0]), sliding(0)[1]
    assert ids(results) == [list(range(1, len(truth) + 1))] * COUNT
    order = box_iou(results[0].boxes.xyxy[:, None], truth).argmax(1)
    for t, result in enumerate(results):
        assert (box_iou(result.boxes.xyxy, truth[order] + [STEP * t, 0, STEP * t, 0]) > 0.8).all()
        assert (result.frame, result.time) == (t, t / 25)
        assert {track: len(trail) for track, trail in result.trails.items()} == dict.fromkeys(ids(results)[0], t + 1)
    assert (results[-1].plot() != results[-1].plot(trails=False)).any()


def test_ids_restart_with_each_video_and_each_call(model, clips):
    alone = [ids(model.track(clip)) for clip in clips]
    assert alone[1][0][0] == 1
    assert ids(model.track([*clips, clips[1]], stream=True, batch=5)) == alone[0] + alone[1] + alone[1]


def test_persist_goes_on_from_call_to_call_also_through_a_pickle(model):
    first, other = sliding(0)[0], sliding(1)[0]
    whole = model.track(first + other)
    assert max(ids(whole)[-1]) > max(ids(whole)[0])
    stepwise = [model.track(frame, persist=t > 0)[0] for t, frame in enumerate(first)]
    model = pickle.loads(pickle.dumps(model))
    stepwise += [model.track(frame, persist=True)[0] for frame in other]
    assert [r.boxes.data.tolist() for r in stepwise] == [r.boxes.data.tolist() for r in whole]
    assert model(first[0])[0].boxes.id is None


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_a_frame_with_no_tracks_can_be_used_like_any_other(task):
    """Ultralytics' scripts ask `if boxes.id is not None`, and then take the masks for granted."""
    config = {"detect": "yolov8n.yaml", "segment": "yolov8n-seg.yaml"}.get(task, f"yolov8n-{task}.yaml")
    save(YOLO(config).checkpoint, "model.npz")
    frame = np.full((32, 32, 3), 90, np.uint8)
    [result] = YOLO("model.npz").track(frame, imgsz=32, conf=1, save=True, save_txt=True, save_mot=True)
    assert result.objects.id.int().cpu().tolist() == result.summary() == []
    assert task != "segment" or result.masks.xy == result.masks.data.tolist() == []
    assert task != "pose" or result.keypoints.xy.tolist() == []
    np.testing.assert_array_equal(result.plot(), frame)


@pytest.mark.parametrize("kind", ["boxes", "obb"])
def test_masks_and_keypoints_stay_with_their_ids(model, kind):
    follower, image = Follower("detect", TrackStore(), Options()), np.zeros((100, 200, 3), np.uint8)
    follower.begin(is_video=False)
    places = np.array(
        [[10, 10, 40, 40], [110, 10, 140, 40]] if kind == "boxes" else [[25, 25, 30, 9, 1], [125, 25, 30, 9, 1]]
    )
    masks, keypoints = np.zeros((2, 100, 200), np.uint8), np.array([[[20, 20, 1]], [[120, 20, 1]]])
    masks[0, 20, 20] = masks[1, 20, 120] = 1
    for order in ([0, 1], [1, 0]):
        rows = np.column_stack([places, [0.9, 0.8], [2, 3]])[order]
        tracked = follower(
            Results(image, "a", model.names, masks=masks[order], keypoints=keypoints[order], **{kind: rows})
        )
        np.testing.assert_allclose(tracked.objects.data, np.column_stack([places, [1, 2], [0.9, 0.8], [2, 3]]), 1e-6)
        np.testing.assert_array_equal(tracked.masks.data, masks)
        np.testing.assert_array_equal(tracked.keypoints.data, keypoints)


def test_another_trackers_name_says_once_that_bytetrack_is_used(model):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for frame, name in zip(
            sliding(0)[0], ["bytetrack.yaml", "botsort.yaml", "ocsort.yaml", "ocsort.yaml"], strict=False
        ):
            assert ids(model.track(frame, tracker=name))[0]
    assert [str(one.message) for one in said] == ["npyolo has no tracker 'ocsort': ByteTrack is used"]
    assert said[0].filename == __file__


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_yaml_sets_the_tracker(model, tmp_path, encoding):
    text = "tracker_type: bytetrack # é\r\nnew_track_thresh: 1\r\n"
    text += "track_buffer: 60\r\nmatch_thresh: .9\r\nfuse_score: False"
    (path := tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    assert read_settings(path, pytest.fail) == Settings(0.25, 0.1, 1, 60, 0.9, False)
    assert ids(model.track(sliding(0)[0][:2], tracker="mine.yaml")) == [[], []]


@pytest.mark.parametrize(
    "tracker, message",
    [
        ("mine.yaml", r"no tracker file mine\.yaml"),
        (3, "tracker must be"),
        ({"track_buffer": -1}, "track_buffer must be"),
        ({"match_thresh": "high"}, "match_thresh must be"),
        ({"track_low_thresh": "nan"}, "track_low_thresh must be"),
        ({"tracker_type": "botsort", "gmc_method": "flow"}, "gmc_method must be"),
        ({"fuse_score": "maybe"}, "fuse_score must be"),
    ],
)
def test_a_bad_setting_is_named(model, clips, tracker, message):
    with pytest.raises((OSError, TypeError, ValueError), match=message):
        model.track(clips[0], stream=True, tracker=tracker)


def test_a_misspelt_setting_is_pointed_out(model):
    with pytest.warns(UserWarning, match="no setting track_bufer"):
        model.track(sliding(0)[0][0], tracker={"track_bufer": 9})


def test_what_cannot_be_tracked_is_refused(model, clips):
    with pytest.raises(ValueError, match="a classifier finds none"):
        YOLO("yolov8n-cls.yaml").track(clips[0])
    with pytest.raises(ValueError, match="use track"):
        model(clips[0], save_mot=True)


def test_the_command_writes_json_video_and_mot_text_that_agree(clips, tmp_path, capsys):
    assert main([*TRACK, *map(str, clips), "--json", "--save", "--save-mot", "--vid-stride", "2"]) == 0
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    folder = tmp_path / "runs/detect/track"
    assert sorted(path.name for path in folder.iterdir()) == ["a.mp4", "a.txt", "b.mp4", "b.txt"]
    for clip in clips:
        expected = [
            [record["frame"] + 1, one["track_id"], x1, y1, x2 - x1, y2 - y1, one["confidence"], -1, -1, -1]
            for record in records
            if record["path"] == str(clip)
            for one in record["detections"]
            for x1, y1, x2, y2 in [one["box"].values()]
        ]
        np.testing.assert_allclose(np.loadtxt(folder / f"{clip.stem}.txt", delimiter=","), expected, atol=0.006)
        assert [frame.video.time for frame in read_video(folder / clip.name)] == [t / 25 for t in range(0, COUNT, 2)]


def test_a_folder_of_frames_is_one_sequence(model, tmp_path):
    (tmp_path / "img1").mkdir()
    for t, frame in enumerate(sliding(0)[0], 1):
        Image.fromarray(frame[..., ::-1]).save(tmp_path / "img1" / f"{t:06}.png")
    results = model.track("img1", save_mot=True)
    [text] = (tmp_path / "runs/detect/track").iterdir()
    expected = [[t, track] for t in range(1, COUNT + 1) for track in ids(results)[0]]
    assert np.loadtxt(text, delimiter=",")[:, :2].tolist() == expected


def test_a_damaged_video_is_saved_as_far_as_it_goes(tmp_path, capsys):
    path = write_clip(tmp_path / "a.mkv", sliding(0)[0] * 4, options={"g": "1"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert main([*TRACK, "a.mkv", "--save", "--json"]) == 1
    out, err = capsys.readouterr()
    assert f"a.mkv is damaged at frame {len(out.splitlines())} " in err
    assert len(list(read_video("runs/detect/track/a.mp4"))) == len(out.splitlines()) > 10


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_on_a_stream_leaves_a_whole_video_and_no_password(tmp_path):
    with serving(Camera(MotionJpeg)) as camera:
        camera.play(*range(100))
        command = [sys.executable, "-m", "npyolo", *TRACK, camera.url, "--save", "--save-mot", "--stream-buffer"]
        environment = os.environ | {"no_proxy": "127.0.0.1"}
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as process:
            lines = [process.stdout.readline() for _ in range(20)]
            process.send_signal(signal.SIGINT)
            said = b"".join([*lines, *process.communicate()])
        camera.play(DROP)
    assert process.returncode == 130 and b"Traceback" not in said, said[-500:]
    files = sorted((tmp_path / "runs/detect/track").iterdir())
    assert [path.name for path in files] == ["127.0.0.1.mp4", "127.0.0.1.txt"]
    assert len(list(read_video(files[0]))) >= 20
    assert PASSWORD.encode() not in said + files[0].read_bytes()


def test_a_script_that_ends_in_the_middle_of_a_video_leaves_it_whole(clips):
    script = f"""
from npyolo import YOLO
results = YOLO({str(MODEL)!r}).track({str(clips[0])!r}, imgsz={SIZE}, stream=True, save=True, verbose=False)
for result in results:
    if result.frame == 4:
        break
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert len(list(read_video("runs/detect/track/a.mp4"))) == 5


def test_numbered_pictures_are_tracked_in_counting_order(model, tmp_path):
    for number, frame in enumerate(sliding(0)[0], 1):
        Image.fromarray(frame[..., ::-1]).save(f"frame{number}.png")
    names = [os.path.basename(result.path) for result in model.track(tmp_path, imgsz=SIZE)]
    assert names == [f"frame{number}.png" for number in range(1, COUNT + 1)]


def test_calls_that_persist_write_the_mot_file_of_one_call(model, tmp_path):
    frames, _ = sliding(0)
    model.track(frames, imgsz=SIZE, save_mot=True, project="once")
    for index, frame in enumerate(frames):
        model.track(frame, imgsz=SIZE, save_mot=True, project="loop", persist=index > 0)
    (once,), (loop,) = ((tmp_path / name).rglob("*.txt") for name in ("once", "loop"))
    assert loop.read_text() == once.read_text() and once.read_text().splitlines()[-1].startswith(f"{COUNT},")


@pytest.mark.parametrize("workers", [2, 4])
def test_videos_that_are_followed_at_once_have_their_own_tracks(model, clips, workers):
    alone, together = [ids(model.track(clip)) for clip in clips * 2], threading.Barrier(workers)

    def follow(clip):
        results = model.track(clip, stream=True, persist=True)
        first = next(results)
        together.wait(60)
        return ids([first, *results])

    with ThreadPoolExecutor(workers) as pool:
        assert list(pool.map(follow, clips * 2)) == alone


def test_one_video_after_another_goes_on_with_persist(model, clips):
    first = ids(model.track(clips[0]))
    second = ids(model.track(clips[1], persist=True))
    assert max(second[-1]) > max(first[-1]) + 1
    model.predictor = None
    assert ids(model.track(clips, persist=True)) == first + second


@pytest.mark.parametrize("in_turns", [False, True])
def test_another_threads_plain_call_leaves_a_cameras_tracks_alone(model, in_turns):
    def elsewhere(*source, **arguments):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(model.track, *source, **arguments).result()

    frames, found = sliding(0)[0][:3] + sliding(1)[0][:3], []
    for t, frame in enumerate(frames):
        found += (elsewhere if in_turns else model.track)(frame, persist=t > 0)
        if t or not in_turns:
            assert ids(elsewhere(frames[-1]))[0][0] == 1
    assert len(model.predictor.trackers) == 2, "the tracks of threads that have ended are let go"
    assert [r.boxes.data.tolist() for r in found] == [r.boxes.data.tolist() for r in model.track(frames)]


def test_another_threads_plain_video_leaves_a_camera_that_records_in_segments_alone(model, clips):
    under_way = model.track(clips[0], stream=True, persist=True)
    first = next(under_way)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.track, clips[1]).result()
    found = ids([first, *under_way, *model.track(clips[1], persist=True)])
    assert found == ids(model.track(clips, persist="undisturbed"))


@pytest.mark.parametrize("call, cameras", [("predict", 1), ("track", 2)])
def test_a_list_keeps_only_the_latest_result_of_each_live_source(model, monkeypatch, call, cameras):
    picture, alive, most = sliding(0)[0][0], weakref.WeakSet(), []

    def frames(_):
        yield from [Frame(picture, "photo.jpg")] * 2
        for index, lane in product(range(20), range(cameras)):
            video, feed = VideoInfo(index, index / 25, 25, True), Feed(lambda: True, True, True)
            yield Frame(picture, "camera", video, feed=feed, source=2 + lane, lane=lane)

    def note(predictor):
        alive.update(predictor.results)
        most.append(len(alive))

    monkeypatch.setattr("npyolo.media.sources.Frames.__iter__", frames)
    model.add_callback("on_predict_batch_end", note)
    with pytest.warns(UserWarning, match="source 2 is live.*stream=True") as said:
        results = getattr(model, call)(picture, imgsz=32)
    assert [one.filename for one in said] == [__file__]
    assert [result.frame for result in results] == [None, None, *[19] * cameras] and max(most) <= 4 + cameras


def test_a_video_on_another_thread_leaves_a_cameras_tracks_alone(model, clips):
    frames = sliding(0)[0] + sliding(1)[0]
    expected, found = ids(model.track(frames)), []
    with ThreadPoolExecutor(1) as pool:
        for t, frame in enumerate(frames):
            found += ids(model.track(frame, persist=t > 0))
            if t in (5, COUNT + 5):
                pool.submit(model.track, clips[1], persist=t == 5).result()
    assert found == expected


def test_each_name_has_its_own_tracks_from_whichever_thread(model):
    cameras = {"door": sliding(0)[0], "yard": sliding(1)[0]}
    found = {name: [] for name in cameras}
    for t in range(COUNT):
        for name, frames in cameras.items():
            with ThreadPoolExecutor(1) as pool:
                found[name] += pool.submit(model.track, frames[t], persist=name).result()
    for name, frames in cameras.items():
        assert [r.boxes.data.tolist() for r in found[name]] == [r.boxes.data.tolist() for r in model.track(frames)]


@pytest.mark.parametrize("persist", [True, "door"])
def test_two_calls_on_the_same_tracks_at_once_are_refused(model, persist):
    frames = sliding(0)[0]
    under_way = model.track(iter(frames), stream=True, persist=persist)
    first = next(under_way)
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match=r'threads.*persist="door"'):
        pool.submit(model.track, frames[0], persist=persist).result()
    assert ids([first, *under_way]) == ids(model.track(frames))
    unfinished = [model.track(frame, stream=True, persist=persist) for frame in frames[:2]]
    assert all(len(next(results)) for results in unfinished)


@pytest.mark.parametrize("persist", [True, "door"])
@pytest.mark.parametrize("line", ["model.predictor = None", "model.predictor.trackers[0].reset()"])
def test_scripts_can_reset_the_tracks(model, persist, line):
    exec(line)
    model.track(sliding(0)[0], persist=persist)
    exec(line)
    assert ids(model.track(sliding(1)[0], persist=persist)) == ids(model.track(sliding(1)[0]))


def test_editing_a_result_changes_nothing_that_is_saved(model, clips, tmp_path):
    for name in ("plain", "edited"):
        for result in model.track(clips[0], stream=True, save=True, save_txt=True, save_mot=True, project=name):
            if name == "edited":
                for array in (result.boxes.data, result.orig_img, *result.trails.values()):
                    array[:] = 1
    plain, edited = (
        [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.*"))] for name in ("plain", "edited")
    )
    assert plain == edited and len(plain) == COUNT + 2


def playable_frames(path):
    return [frame.video.index for frame in read_video(path)]


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("long") / "a.mp4", sliding(0)[0] * 60, options={"preset": "ultrafast"})


def whole_mot_frames(path):
    rows = np.loadtxt(path, delimiter=",")
    assert path.read_bytes().endswith(b"\n") and len(set(np.bincount(rows[:, 0].astype(int))[[2, -1]])) == 1
    return int(rows[-1, 0])


def test_what_was_recorded_before_a_kill_stays(long_clip, tmp_path):
    command = [sys.executable, "-m", "npyolo", *TRACK, long_clip, "--save", "--save-mot", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert all(process.stdout.readline() for _ in range(150))
        process.kill()
    assert len(playable_frames("runs/detect/track/a.mp4")) >= 100
    assert whole_mot_frames(tmp_path / "runs/detect/track/a.txt") >= 140


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on a file's size")
@pytest.mark.parametrize(
    "option, room", [("--save", 10), ("--save", 120_000), ("--save-mot", 10), ("--save-mot", 9000)]
)
def test_what_was_recorded_before_the_disk_was_full_stays(model, long_clip, tmp_path, option, room):
    model.warmup()
    script = f"from resource import *; setrlimit(RLIMIT_FSIZE, ({room}, {room})); "
    script += "from npyolo.cli import main; exit(main())"
    done = subprocess.run(
        [sys.executable, "-Bc", script, *TRACK, long_clip, option, "--json"], capture_output=True, text=True
    )
    assert done.returncode == 1 and "File too large: 'runs/detect/track/a." in done.stderr
    left = list((tmp_path / "runs/detect/track").iterdir())
    assert len(left) == (room > 10)
    for path in left:
        kept = len(playable_frames(path)) if option == "--save" else whole_mot_frames(path)
        assert kept >= max(len(done.stdout.splitlines()) - 30, 25)


@pytest.mark.parametrize("key", ["track_buffer", "tracker_type", "with_reid"])
@pytest.mark.parametrize("depth, message", [(2, "must be one value"), (9, "over 50,000 values")])
def test_a_yamls_aliases_cannot_stand_for_much(tmp_path, key, depth, message):
    rows = ["a0: &a0 1", *(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]" for i in range(depth))]
    (path := tmp_path / "mine.yaml").write_text("\n".join([*rows, f"{key}: *a{depth}"]))
    with pytest.raises(ValueError, match=message):
        read_settings(path, pytest.fail)
