"""Reading and writing video files."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from clips import SCENE, fault_maker, film, number_in, numbered, played, spoil_packet, turn

from detpost.errors import MediaError
from detpost.media.video import Gap, VideoFrame, VideoReader, VideoWriter


def read(path, every=1):
    """A video's frames, and its gaps."""
    with VideoReader(str(path)) as reader:
        items = list(reader.frames(every))
    return [item for item in items if isinstance(item, VideoFrame)], [item for item in items if isinstance(item, Gap)]


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *((f"a.{suffix}", "libx264") for suffix in ("mp4", "mkv", "avi", "ts", "flv", "h264")),
        ("a.avi", "mpeg4"),
        ("a.mxf", "mpeg2video"),
        ("a.mpg", "mpeg2video"),
    ],
)
def test_b_frames_have_their_own_numbers_and_times(tmp_path, name, codec):
    frames, gaps = read(numbered(tmp_path / name, 25, codec))
    assert [(frame.number, frame.time * 25, number_in(frame.image)) for frame in frames] == [
        (n, n, n) for n in range(25)
    ]
    assert not gaps


def test_every_nth_frame(tmp_path):
    frames, _ = read(numbered(tmp_path / "a.mp4", 25), every=10)
    assert [(frame.number, number_in(frame.image)) for frame in frames] == [(0, 0), (10, 10), (20, 20)]


@pytest.mark.parametrize(
    ("name", "index"),
    [(name, index) for name in ("a.mp4", "a.mkv", "a.flv") for index in (0, 10, 15, 59)] + [("a.avi", 15)],
)
def test_a_bad_packet_costs_only_its_own_frames(tmp_path, name, index):
    spoil_packet(numbered(tmp_path / name), index)
    frames, gaps = read(tmp_path / name)
    is_key_frame = index % 10 == 0
    assert len(frames) >= (50 if is_key_frame else 59)
    lost = [number for gap in gaps for number in range(gap.number, gap.number + gap.count)]
    assert lost and sorted(lost + [frame.number for frame in frames]) == list(range(60))
    assert all(frame.time * 25 == frame.number == number_in(frame.image) for frame in frames[25:])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv", "a.ts"])
def test_numbers_stay_true_after_a_hole(tmp_path, name):
    data = numbered(tmp_path / name).read_bytes()
    start = len(data) // 3
    (tmp_path / name).write_bytes(data[:start] + bytes(4000) + data[start + 4000 :])
    frames, gaps = read(tmp_path / name)
    assert gaps and len(frames) >= 40
    assert frames[-1].number == frames[-1].time * 25 == number_in(frames[-1].image) == 59


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {}), ("a.flv", {})]
)
def test_a_truncated_file_ends_in_a_gap(tmp_path, name, options):
    data = numbered(tmp_path / name, **options).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) // 2])
    frames, gaps = read(tmp_path / name)
    assert len(frames) > 15 and "truncated" in gaps[-1].error


def test_a_variable_rate_is_no_gap(tmp_path):
    times = [0, 3000, 4500, 27000, 27300, 90000]
    for name in ("a.mp4", "a.mkv", "a.ts"):
        film(tmp_path / name, times)
        frames, gaps = read(tmp_path / name)
        assert [(frame.number, frame.time * 30000) for frame in frames] == list(enumerate(times))
        assert not gaps


def test_transport_streams_joined_end_to_end(tmp_path):
    (tmp_path / "joined.ts").write_bytes(numbered(tmp_path / "a.ts", 25).read_bytes() * 2)
    frames, gaps = read(tmp_path / "joined.ts")
    assert [(frame.number, frame.time * 25, number_in(frame.image)) for frame in frames] == [
        (n, n, n % 25) for n in range(50)
    ]
    assert not gaps


def test_real_videos_have_no_gaps(assets):
    frames, gaps = read(assets / "data/video/car-detection.mp4", every=100)
    assert [frame.number for frame in frames] == [0, 100, 200, 300] and not gaps


@pytest.mark.parametrize("degrees", [0, 90, -90, 180])
@pytest.mark.parametrize("mirrored", [False, True])
def test_turned_mirrored_and_anamorphic(tmp_path, degrees, mirrored):
    film(tmp_path / "a.mov", [0], (160, 240), pixel_aspect=2)
    turn(tmp_path / "a.mov", degrees, mirrored)
    expected = np.rot90(cv2.resize(SCENE, (320, 240)), degrees // 90)
    assert difference(read(tmp_path / "a.mov")[0][0].image, expected[:, ::-1] if mirrored else expected) < 8


def test_the_faulty_videos(assets, tmp_path):
    faults, photo = fault_maker(assets)
    faults.videos(tmp_path / "videos", photo)
    clean = read(tmp_path / "videos/clean.mp4", every=100)[0][0].image
    for name in ("mirrored", "anamorphic"):
        assert difference(read(tmp_path / f"videos/{name}.mp4")[0][0].image, clean) < 8
    frames, gaps = read(tmp_path / "videos/bad_packet.mp4")
    assert len(frames) >= 95 and frames[-1].number == 99 and "skipped" in gaps[0].error


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])
def test_a_title_that_is_not_utf_8(tmp_path, name):
    with av.open(str(tmp_path / name), "w") as container:
        container.metadata["title"] = "TITLE"
        stream = container.add_stream("mpeg4", 25, width=64, height=64)
        stream.metadata["title"] = "TITLE"
        for frame in (av.VideoFrame.from_ndarray(SCENE[:64, :64], "bgr24"), None):
            container.mux(stream.encode(frame))
    data = (tmp_path / name).read_bytes()
    assert b"TITLE" in data
    (tmp_path / name).write_bytes(data.replace(b"TITLE", b"caf\xe9\xff"))
    frames, gaps = read(tmp_path / name)
    assert (len(frames), gaps) == (1, [])


def test_what_is_no_video(tmp_path):
    (tmp_path / "notes.txt").write_text("FFmpeg would draw these letters.\n" * 200)
    with pytest.raises(MediaError, match=r"no video stream|unreadable"):
        VideoReader(str(tmp_path / "notes.txt"))


@pytest.mark.parametrize("options", [{}, {"live": True}, {"fast": True}], ids=str)
@pytest.mark.parametrize(
    "times", [range(0, 30030, 1001), [0, 1001, 1500, 9000, 9100, 30000]], ids=["29.97", "variable"]
)
def test_writing_keeps_times_and_colours_and_pads_odd_sides(tmp_path, times, options):
    image = np.full((241, 321, 3), (30, 200, 60), np.uint8)  # BT.601 in place of BT.709 moves this green by 20
    writer = VideoWriter(tmp_path / "a.mp4", Fraction(30000, 1001), Fraction(1, 30000), **options)
    for time in times:
        writer.write(VideoFrame(image, Fraction(time, 30000), Fraction(1001, 30000)))
    writer.close()
    with av.open(str(tmp_path / "a.mp4")) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 322, 242)
    assert [frame.time for frame in played(tmp_path / "a.mp4")] == pytest.approx(np.divide(times, 30000))
    frames, gaps = read(tmp_path / "a.mp4")
    assert difference(frames[0].image[:241, :321], image) < 3 and not gaps
