"""A recording on a web server gives every frame, or an error that says where it ended."""

import re
import shutil
import subprocess
import time
from urllib.parse import quote

import numpy as np
import pytest

from npyolo.media.sources import Frames
from tests.media.clips import av, number_of, numbered, write_clip
from tests.media.servers import FileHandler, Files, secure, serving
from tests.needs import need

COUNT = 100
FRAMINGS = ["ranges", "length", "chunks", "close"]
HLS = {"hls_time": "1", "hls_playlist_type": "vod"}
KINDS = {
    "index-last.mp4": {},
    "index-first.mp4": {"movflags": "faststart"},
    "fragments.mp4": {"movflags": "frag_keyframe+empty_moov"},
    "a.ts": {},
    "a.mkv": {},
    "a.flv": {},
    "a.h264": {},
    "a.mjpeg": {},
    "a.m3u8": HLS,
}


def clip(path, **container_options):
    """With noise, so that it is larger than any buffer."""
    noise = np.random.default_rng(0).integers(0, 256, (COUNT, 40, 128, 3), np.uint8)
    images = [np.vstack([numbered(n, 56, 128), noise[n]]) for n in range(COUNT)]
    settings = (
        {"codec": "mjpeg"}
        if path.suffix == ".mjpeg"
        else {"options": {"g": "25", "bf": "0", "qp": "8", "sc_threshold": "0"}}
    )
    write_clip(str(path), images, container_options=container_options, **settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for name, options in KINDS.items():
        clip(folder / name, **options)
    shutil.copy(folder / "a.ts", folder / "no-suffix")
    return folder


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


def read_slowly(url, numbers):
    """So slowly that a live source would be left with only its newest frame."""
    for frame in Frames(url):
        numbers.append(number_of(frame.image))
        time.sleep(0.1 * (len(numbers) == 1))
    return numbers


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("name", [*KINDS, "no-suffix"])
def test_a_recording_is_read_whole_and_once(folder, name, framing):
    with serving(Files(folder, framing)) as server:
        assert read_slowly(f"{server.url}/{name}", []) == list(range(COUNT))
    assert framing == "ranges" or server.asked.count(name) == 1


@pytest.mark.parametrize("framing", FRAMINGS[:3])
@pytest.mark.parametrize("name", ["index-first.mp4", "fragments.mp4", "a.ts", "a.mkv", "a.h264"])
def test_a_download_that_breaks_off_says_where(folder, name, framing):
    numbers = []
    with serving(Files(folder, framing, cut=[name])) as server, pytest.raises(ValueError) as caught:
        read_slowly(f"{server.url}/{name}?key=SECRET", numbers)
    assert numbers[:45] == list(range(45))
    assert re.search(rf"/{name} is damaged at frame (4|5)\d .*; {len(numbers)} frames", str(caught.value))


def test_an_index_that_never_arrives_is_an_error_that_says_so(folder):
    with (
        serving(Files(folder, "length", cut=KINDS)) as server,
        pytest.raises(OSError, match=r"broke off after [\d,]+ "),
    ):
        read_slowly(f"{server.url}/index-last.mp4", [])


@pytest.mark.parametrize("lost", [[0], [1], [3], [2, 3]])
def test_a_playlist_with_a_missing_segment_gives_the_others_and_then_says_so(folder, tmp_path, lost):
    for name in ["a.m3u8", *(f"a{number}.ts" for number in range(4) if number not in lost)]:
        shutil.copy(folder / name, tmp_path)
    numbers = []
    with serving(Files(tmp_path, "length")) as server, pytest.raises(ValueError, match=r"damaged at frame \d+ .*404"):
        read_slowly(f"{server.url}/a.m3u8", numbers)
    assert numbers == [n for n in range(COUNT) if n // 25 not in lost]


@pytest.mark.parametrize("framing", ["ranges", "length"])
@pytest.mark.parametrize("options", [{"hls_flags": "single_file"}, {"hls_segment_type": "fmp4"}])
def test_a_playlist_of_byte_ranges_or_fragments(tmp_path, options, framing):
    clip(tmp_path / "a.m3u8", **HLS, **options)
    with serving(Files(tmp_path, framing)) as server:
        assert read_slowly(f"{server.url}/a.m3u8", []) == list(range(COUNT))


@pytest.mark.parametrize("junk", [b"", b"<html>Not found</html>"])
def test_a_segment_that_holds_no_video_is_reported(folder, tmp_path, junk):
    for name in ("a.m3u8", "a0.ts", "a2.ts", "a3.ts"):
        shutil.copy(folder / name, tmp_path)
    (tmp_path / "a1.ts").write_bytes(junk)
    with serving(Files(tmp_path, "length")) as server, pytest.raises(ValueError, match="damaged at frame"):
        read_slowly(f"{server.url}/a.m3u8", [])


def test_a_playlist_may_name_its_segments_in_any_script(tmp_path):
    clip(tmp_path / "a.m3u8", **HLS)
    for segment in tmp_path.glob("*.ts"):
        segment.rename(tmp_path / quote(f"门 {segment.name}"))
    (tmp_path / "a.m3u8").write_bytes(re.sub("(?m)^a", "门 a", (tmp_path / "a.m3u8").read_text()).encode())
    with serving(Files(tmp_path, "length")) as server:
        assert read_slowly(f"{server.url}/a.m3u8", []) == list(range(COUNT))


def test_an_encrypted_playlist(folder, tmp_path):
    need(shutil.which("openssl"), "openssl")
    (tmp_path / "key").write_bytes(key := bytes(range(16)))
    for number in range(4):
        files = ["-in", folder / f"a{number}.ts", "-out", tmp_path / f"a{number}.ts"]
        subprocess.run(["openssl", "aes-128-cbc", "-K", key.hex(), "-iv", f"{number:032x}", *files], check=True)
    text = (folder / "a.m3u8").read_text().replace("#EXTINF", '#EXT-X-KEY:METHOD=AES-128,URI="key"\n#EXTINF', 1)
    (tmp_path / "a.m3u8").write_text(text)
    with serving(Files(tmp_path, "length")) as server:
        assert read_slowly(f"{server.url}/a.m3u8", []) == list(range(COUNT))


@pytest.mark.parametrize("name", ["a.mkv", "a.m3u8"])
def test_https_checks_the_certificate(folder, tmp_path, monkeypatch, name):
    server = Files(folder, "ranges")
    certificate = secure(server, tmp_path)
    with serving(server):
        with pytest.raises(OSError, match=r"cannot open.*certificate"):
            read_slowly(f"{server.url}/{name}", [])
        monkeypatch.setenv("SSL_CERT_FILE", certificate)
        assert read_slowly(f"{server.url}/{name}", []) == list(range(COUNT))


def test_a_playlists_segments_are_checked_too(folder, tmp_path):
    stranger = Files(folder, "length")
    secure(stranger, tmp_path)
    (tmp_path / "a.m3u8").write_text(re.sub(r"(?m)^a", f"{stranger.url}/a", (folder / "a.m3u8").read_text()))
    with serving(stranger), serving(Files(tmp_path, "length")) as server, pytest.raises(OSError, match="certificate"):
        read_slowly(f"{server.url}/a.m3u8", [])
    assert not stranger.asked


def test_a_master_playlist_gives_its_best_rendition_and_fetches_no_other(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "best")
    (tmp_path / "all.m3u8").write_text(
        "#EXTM3U\n"
        '#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="a",URI="sound.m3u8"\n'
        "#EXT-X-STREAM-INF:BANDWIDTH=900,RESOLUTION=64x48\nsmall.m3u8\n"
        '#EXT-X-STREAM-INF:AVERAGE-BANDWIDTH=1,BANDWIDTH=800,RESOLUTION=128x96,AUDIO="a"\r\n\r\nbest/a.m3u8\r\n'
        "#EXT-X-STREAM-INF:AVERAGE-BANDWIDTH=2,BANDWIDTH=700,RESOLUTION=128x96\ncoarse.m3u8\n"
    )
    with serving(Files(tmp_path, "length")) as server:
        assert read_slowly(f"{server.url}/all.m3u8", []) == list(range(COUNT))
        assert server.asked == ["all.m3u8", "best/a.m3u8", *(f"best/a{number}.ts" for number in range(4))]
        (tmp_path / "best/a.m3u8").unlink()
        with pytest.raises(OSError, match="404"):
            read_slowly(f"{server.url}/all.m3u8", [])


@pytest.mark.parametrize("ending", ["", ".php", ".jpg"])
def test_a_segment_needs_no_suffix(folder, tmp_path, ending):
    for number in range(4):
        shutil.copy(folder / f"a{number}.ts", tmp_path / f"{number}{ending}")
    (tmp_path / "list").write_text(re.sub(r"a(\d)\.ts", rf"\1{ending}", (folder / "a.m3u8").read_text()))
    with serving(Files(tmp_path, "length")) as server:
        assert read_slowly(f"{server.url}/list", []) == list(range(COUNT))


class Signing(FileHandler):
    """Redirects /NAME to /SIGNATURE/NAME. A signature works for `server.uses` requests."""

    def do_GET(self):
        signature, _, name = self.path[1:].rpartition("/")
        if not signature:
            self.server.signed.append(self.server.uses)
            self.send_response(302)
            self.send_header("Location", f"/{len(self.server.signed) - 1}/{self.server.instead.get(name, name)}")
            self.server.instead = self.server.later
            return self.end_headers()
        self.server.signed[int(signature)] -= 1
        self.path = f"/{name}"
        return super().do_GET() if self.server.signed[int(signature)] >= 0 else self.send_error(403)


def signing(folder, uses, later=()):
    server = Files(folder, "ranges")
    server.RequestHandlerClass, server.signed, server.uses = Signing, [], uses
    server.instead, server.later = {}, dict(later)
    return serving(server)


@pytest.mark.parametrize("name, uses", [("index-last.mp4", 1), ("a.m3u8", 2)])
def test_a_signed_address_that_expires_is_asked_for_again(folder, name, uses):
    with signing(folder, uses) as server:
        assert read_slowly(f"{server.url}/{name}", []) == list(range(COUNT))
    assert len(server.signed) > 1


def test_two_files_behind_one_address_are_never_spliced(folder):
    with signing(folder, 1, {"index-last.mp4": "a.mkv"}) as server, pytest.raises(OSError, match="the same file"):
        read_slowly(f"{server.url}/index-last.mp4", [])


@pytest.mark.parametrize("framing", ["length", "close"])
def test_a_track_may_start_late(tmp_path, framing):
    with av.open(str(tmp_path / "a.mpg"), "w") as file:
        seen, heard = file.add_stream("mpeg2video", 25, width=64, height=48), file.add_stream("mp2", 44100)
        for number in range(250):
            file.mux(seen.encode(av.VideoFrame.from_ndarray(numbered(number), "bgr24")))
            if number >= 125:
                sound = av.AudioFrame.from_ndarray(np.zeros((1, 2 * 1764), np.int16), "s16", "stereo")
                sound.sample_rate, sound.pts = 44100, number * 1764
                file.mux(heard.encode(sound))
        file.mux(seen.encode(None) + heard.encode(None))
    with serving(Files(tmp_path, framing)) as server:
        assert read_slowly(f"{server.url}/a.mpg", []) == list(range(250))


class Growing(Signing):
    """a.m3u8 gains a segment with each request, and ends after the last."""

    def do_GET(self):
        if re.fullmatch(r"/\d+/a\.m3u8", self.path):
            self.server.listed = min(self.server.listed + 1, 4)
            segments = "".join(f"#EXTINF:0.1,\n{self.server.plain}/a{n}.ts\n" for n in range(self.server.listed))
            text = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n" + segments + "#EXT-X-ENDLIST\n" * (self.server.listed == 4)
            (self.server.folder / "a.m3u8").write_text(text)
        super().do_GET()


def test_a_live_playlist_outlasts_its_signature(folder, tmp_path):
    (tmp_path / "all.m3u8").write_text("#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\na.m3u8\n")
    with serving(Files(folder, "length")) as plain, signing(tmp_path, 3) as server:
        server.RequestHandlerClass, server.plain, server.listed = Growing, plain.url, 0
        frames = Frames(f"{server.url}/all.m3u8", stream_buffer=True)
        assert [number_of(frame.image) for frame in frames] == list(range(COUNT))
    assert len(server.signed) > 1
