"""Video files, cameras and live streams."""

import json
import queue
import re
import sys
import threading
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from small import ROOT, assert_same_detections

from denet_d2 import Predictor
from denet_d2.errors import UserError
from denet_d2.inference import read_frames
from denet_d2.inference.sources import find_files
from denet_d2.inference.video import Video
from denet_d2.workflows.prediction import predict

NOISE = np.random.default_rng(0).integers(0, 256, (40, 48, 64, 3), np.uint8)


@pytest.fixture(scope="module")
def predictor(run):
    return Predictor(run, "cpu")


def write_video(path, frames, codec="h264", rate=25, ticks=None, sound=0, turn=(), **options):
    """`ticks` are the frames' times in 1/`rate` s, and `sound` is a length in seconds."""
    with av.open(path, "w", container_options=options) as file:
        stream = file.add_stream(codec, rate)
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt = {"ffv1": "bgr0", "mjpeg": "yuvj420p", "png": "rgb24"}.get(
            codec, "yuv420p"
        )
        if turn:
            stream.set_display_rotation(*turn)
        audio = file.add_stream("aac", 8000) if sound else None
        for tick, pixels in zip(ticks or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "bgr24")
            frame.pts, frame.time_base = tick, 1 / Fraction(rate)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000 * sound), np.int16))
            silence.sample_rate, silence.pts = 8000, 0
            file.mux([*audio.encode(silence), *audio.encode()])
    return path


def by_opencv(path):
    """Each frame with its time in ms, from another reader."""
    capture = cv2.VideoCapture(str(path))
    while (frame := capture.read()[1]) is not None:
        yield frame, capture.get(cv2.CAP_PROP_POS_MSEC)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("index-first.mp4", {"movflags": "faststart", "sound": 3}),
        ("index-last.mov", {}),
        ("fragments.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.avi", {"codec": "mjpeg"}),
        ("a.mkv", {"sound": 3}),
        ("a.webm", {"codec": "libvpx"}),
        ("a.flv", {"sound": 3}),
        ("a.ts", {"sound": 3}),
        ("a.wmv", {"codec": "wmv2"}),
    ],
)
def test_a_whole_video_is_read_and_a_cut_one_is_an_error(name, options, tmp_path):
    path = write_video(tmp_path / name, NOISE, **options)
    assert [file.is_video for file in find_files([tmp_path])] == [True]
    assert len(list(read_frames(path))) == len(NOISE)
    whole = path.read_bytes()
    for percent in (99, 93, 50):
        path.write_bytes(whole[: len(whole) * percent // 100 | 1])
        with pytest.raises(UserError, match=name):
            list(read_frames(path))


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("edit-list.mp4", {"ticks": range(-30, 10)}, 10),
        ("variable.webm", {"codec": "libvpx", "ticks": [n * n for n in range(40)]}, 40),
        ("dropped.avi", {"codec": "mjpeg", "ticks": range(0, 120, 3)}, 40),
        ("recorded-live.webm", {"codec": "libvpx", "live": "1"}, 40),
        ("raw.h264", {}, 40),
    ],
)
def test_a_sound_video_may_have_fewer_frames_than_it_suggests(name, options, count, tmp_path):
    assert len(list(read_frames(write_video(tmp_path / name, NOISE, **options)))) == count


def test_the_start_of_a_cut_video_is_done_and_the_status_is_2(denet, run, tmp_path):
    path = write_video(tmp_path / "cut.mkv", NOISE, "mjpeg")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 93 // 100])
    status, output, messages = denet("predict", run, path, "--out", tmp_path / "out", "--json")
    assert status == 2 and "cut off" in messages
    frames = [json.loads(line)["frame"] for line in output.splitlines()]
    assert frames == [*range(len(list(by_opencv(path))))]
    assert len(list(by_opencv(tmp_path / "out/cut.mp4"))) == len(frames) > 30


@pytest.mark.parametrize(("degrees", "mirror"), [(90, 0), (-90, 0), (180, 0), (0, 1), (90, 1)])
def test_portrait_video_stays_upright(degrees, mirror, run, tmp_path):
    stored = np.zeros((48, 64, 3), np.uint8)
    stored[:16, :16], stored[:16, -16:] = (255, 0, 0), (0, 0, 255)
    path = write_video(tmp_path / "phone.mp4", [stored] * 2, turn=(degrees, bool(mirror)))
    upright = np.rot90(stored, degrees // 90)[:, :: -1 if mirror else 1]
    predict(run, path, tmp_path / "out", threshold=1)
    seen = [next(iter(read_frames(path))), next(by_opencv(tmp_path / "out/phone.mp4"))[0]]
    for frame in seen if mirror else [*seen, next(by_opencv(path))[0]]:  # OpenCV does not mirror
        assert frame.shape == upright.shape and np.abs(frame - upright.astype(int)).mean() < 6


@pytest.mark.parametrize(
    ("rate", "ticks"),
    [(240, range(8)), (Fraction(120_000, 1001), range(8)), (10, [0, 1, 2, 3, 9, 15, 16, 30])],
)
def test_drawn_video_plays_in_browsers_with_the_same_timing(rate, ticks, run, tmp_path):
    frames = [np.full((47, 63, 3), (40, 200, 90), np.uint8)] * 8
    path, rows = write_video(tmp_path / "odd.nut", frames, "ffv1", rate, ticks), []
    assert not predict(run, path, tmp_path / "out", threshold=1, report=rows.append).errors
    seconds = [float(tick / rate) for tick in ticks]
    assert [row["time"] for row in rows] == pytest.approx(seconds, abs=1e-4)
    drawn = tmp_path / "out/odd.mp4"
    assert [ms / 1000 for _, ms in by_opencv(drawn)] == pytest.approx(seconds, abs=1e-4)
    with av.open(drawn) as file:
        codec = file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 64, 48)
    assert np.abs(next(iter(read_frames(drawn))) - np.array([40, 200, 90])).max() <= 4


def test_without_pyav_a_message_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match="`video`"):
        Video(tmp_path / "clip.mp4")


@contextmanager
def serving(headers, chunks):
    """A loopback URL that sends `chunks` once."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(chunk)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/video"


def test_a_file_loses_no_frame_by_its_path_or_its_url(predictor, shapes, tmp_path):
    frames = [cv2.imread(str(path)) for path in sorted(shapes.glob("train/images/*"))]
    content = write_video(tmp_path / "clip.mkv", frames, "ffv1").read_bytes()
    expected = predictor(frames)
    with serving({"Content-Length": len(content)}, [content]) as url:
        for source in (str(tmp_path / "clip.mkv"), url):
            for found, alone in zip(predictor.stream(source), expected, strict=True):
                assert_same_detections(found, alone, 0.01)
    with pytest.raises(UserError, match=r"absent\.mp4"):
        predictor.stream("absent.mp4")


def numbered(number):
    """A frame whose number shows in its result's size."""
    return np.zeros((16, 16 * (number + 1), 3), np.uint8)


def test_a_live_stream_is_at_most_one_frame_behind(predictor, monkeypatch):
    to_send, decoded, frames_of = queue.Queue(), queue.Queue(), Video.__iter__

    def watched(video):
        for frame in frames_of(video):
            yield frame
            decoded.put(frame.number)

    def parts():
        for number in iter(to_send.get, None):
            jpeg = cv2.imencode(".jpg", numbered(number))[1].tobytes()
            head = f"--edge\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            yield head.encode() + jpeg + b"\r\n"

    monkeypatch.setattr(Video, "__iter__", watched)
    with serving({"Content-Type": "multipart/x-mixed-replace; boundary=edge"}, parts()) as url:
        for number in range(4):  # FFmpeg needs a few to tell the format
            to_send.put(number)
        results = predictor.stream(url)
        next(results)
        for newest in (13, 23):  # ten frames come while the caller is busy
            for number in range(newest - 9, newest + 1):
                to_send.put(number)
            while decoded.get(timeout=30) < newest:
                pass
            assert next(results).image_size == numbered(newest).shape[:2]
        to_send.put(None)
        assert not list(results)


def transport_stream(count, **options):
    """The bytes that a camera sends for each of its H.264 frames. Frame n has brightness 8n."""
    sent, parts = [], []
    sink = SimpleNamespace(write=lambda data: sent.append(bytes(data)))
    with av.open(sink, "w", "mpegts", container_options={"flush_packets": "1", **options}) as file:
        stream = file.add_stream("h264", 25, {"tune": "zerolatency", "g": "5"})
        stream.codec_context.height, stream.codec_context.width = NOISE.shape[1:3]
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(NOISE[number] // 32 + 8 * number, "bgr24")
            frame.pts = number
            file.mux(stream.encode(frame))
            parts.append(b"".join(sent))
            sent.clear()
    return parts


@pytest.mark.parametrize(("omit_length", "behind"), [("1", 1), ("0", 0)])
def test_live_h264_in_mpeg_ts_is_at_most_one_frame_behind(omit_length, behind):
    parts, to_send = transport_stream(25, omit_video_pes_length=omit_length), queue.Queue()
    to_send.put(b"".join(parts[:20]))
    with serving({}, iter(to_send.get, None)) as url:
        frames = iter(Video(url))
        for newest in range(19, 24):  # a frame that is held back would end in a timeout
            frame = next(frame for frame in frames if frame.number == newest - behind)
            assert frame.pixels.mean() // 8 == newest - behind
            to_send.put(parts[newest + 1])
        to_send.put(None)


def test_live_mpeg_ts_whose_packets_split_its_frames_is_put_together(tmp_path):
    whole = write_video(tmp_path / "whole.ts", NOISE, "mpeg2video")
    with av.open(whole) as source, av.open(tmp_path / "split.ts", "w") as file:
        stream = file.add_stream_from_template(source.streams.video[0])
        frames = [bytes(packet) for packet in source.demux() if packet.size]
        for tick, half in enumerate(half for frame in frames for half in (frame[:99], frame[99:])):
            packet = av.Packet(half)
            packet.stream, packet.time_base = stream, Fraction(1, 50)
            packet.pts = packet.dts = tick
            file.mux(packet)
    with serving({}, [(tmp_path / "split.ts").read_bytes()]) as url:
        frames = [frame.pixels for frame in Video(url)]
    # The frames that FFmpeg read to learn the format stay in halves.
    right = {frame.tobytes() for frame in read_frames(whole)}
    assert [frame.tobytes() in right for frame in frames[-10:]] == [True] * 10


@contextmanager
def serving_folder(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["a.h264", "a.ts", "a.mpg", "a.flv", "a.m3u8"])
def test_the_url_of_a_file_gives_the_frames_of_the_file(name, tmp_path):
    expected = list(read_frames(write_video(str(tmp_path / name), NOISE)))
    with serving_folder(tmp_path) as url:
        np.testing.assert_array_equal(list(read_frames(f"{url}/{name}")), expected)


def test_a_playlist_without_an_end_is_live(tmp_path):
    write_video(str(tmp_path / "a.m3u8"), NOISE, hls_flags="omit_endlist")
    with serving_folder(tmp_path) as url:
        assert Video(f"{url}/a.m3u8").is_live


def test_a_camera_gives_its_newest_frame_and_is_released(predictor, monkeypatch):
    taken, asked, released = queue.Queue(), threading.Semaphore(0), []

    class Camera:
        def __init__(self, index):
            assert index == 0

        def read(self):
            asked.release()
            return True, taken.get(timeout=30)

        def release(self):
            released.append(True)

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    results = predictor.stream(0)
    taken.put(numbered(0))
    assert next(results).image_size == (16, 16)
    for number in range(1, 10):
        taken.put(numbered(number))
    assert all(asked.acquire(timeout=30) for _ in range(11))
    assert next(results).image_size == (16, 160)
    taken.put(None)
    with pytest.raises(UserError, match="Camera 0"):
        next(results)
    assert released


def test_the_documented_programs_run_and_track_each_object_once(run, shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").symlink_to(run)
    (tmp_path / "photos").symlink_to(shapes / "val/images")
    (tmp_path / "photo.jpg").symlink_to(shapes / "train/images/train0000.jpg")
    write_video("clip.mp4", [cv2.imread("photo.jpg")] * 5, "png")
    page, names = (ROOT / "docs/predict.md").read_text(encoding="utf-8"), {}
    for program in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(program, names)
    expected = len(Predictor(run, agnostic_nms=0.5)("photo.jpg"))
    assert len(names["visitors"]) == len(list(tmp_path.glob("visitor-*"))) == expected > 0
