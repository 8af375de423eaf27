import sys
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from conftest import records, snapshot

from detpost.evaluation.scenes import make_scene

RUN = "run", "--model", "circles"


def film(path, times, size=(320, 240), rotation=0, **options):
    """A clip of one scene, with a frame at each of these 1/30000 s."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(
            "libx264", Fraction(30000, 1001), width=size[0], height=size[1], pix_fmt="yuv444p"
        )
        stream.codec_context.time_base = Fraction(1, 30000)
        stream.options = {"g": "2"}
        if rotation:
            stream.set_display_rotation(rotation)
        for time in times:
            frame = av.VideoFrame.from_ndarray(cv2.resize(SCENE, size), "bgr24")
            frame.pts, frame.time_base = time, Fraction(1, 30000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


SCENE = make_scene(0)[0]


def played(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        return stream.codec_context.name, stream.pix_fmt, stream.average_rate, list(container.decode(stream))


@pytest.mark.parametrize("times", [range(0, 6006, 1001), [0, 1001, 1500, 9000, 9100, 30000]], ids=["29.97", "variable"])
def test_timing_codec_colours_and_odd_sides(cli, times):
    film("clip.mp4", times, (321, 241))
    cli(*RUN, "clip.mp4")
    codec, pixels, rate, frames = played("runs/1/images/clip.mp4")
    assert (codec, pixels, frames[0].width, frames[0].height) == ("h264", "yuv420p", 322, 242)
    assert isinstance(times, list) or rate == Fraction(30000, 1001)
    assert [frame.time for frame in frames] == pytest.approx(np.divide(times, 30000))
    assert [(each["frame"], each["time"]) for each in records("runs/1")] == [
        (i, round(t / 30000, 6)) for i, t in enumerate(times)
    ]
    assert (
        np.median(np.abs(frames[0].to_ndarray(format="bgr24")[:241, :321] - cv2.resize(SCENE, (321, 241)).astype(int)))
        < 4
    )
    assert len(records("runs/1")[0]["detections"]) > 10


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_rotation_agrees_with_opencv(cli, rotation):
    film("clip.mov", [0, 1001], rotation=rotation)
    cli(*RUN, "clip.mov", "--set", "score_threshold=1")
    upright = cv2.VideoCapture("clip.mov").read()[1]
    assert (records("runs/1")[0]["height"], upright.shape[0]) == ((240, 240) if rotation == 180 else (320, 320))
    assert (
        np.abs(played("runs/1/images/clip.mov.mp4")[3][0].to_ndarray(format="bgr24") - upright.astype(int)).mean() < 5
    )


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})]
)
def test_a_truncated_file_is_reported(cli, name, options):
    film(name, range(0, 30030, 1001), **options)
    cli(*RUN, name, "--no-draw")
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 3])
    cli(*RUN, name, status=1)
    assert "truncated" in records("runs/2")[-1]["error"]


def test_videos_and_images_together_and_resumed(cli, photos):
    film("photos/clip.mp4", [0, 1001])
    assert "passed over 1 other file" in cli(*RUN, photos).err
    for out in ("a", "b"):
        cli(*RUN, photos, "photos/clip.mp4", "--out", out)
    assert [record["source"] for record in records("a")][2:] == ["scene_02.png", "clip.mp4", "clip.mp4"]
    Path("b/detections.jsonl").write_bytes(Path("b/detections.jsonl").read_bytes()[:-9])
    cli(*RUN, photos, "photos/clip.mp4", "--out", "b", "--resume")
    assert snapshot("a") == snapshot("b")


def test_a_missing_extra_is_named(refused, monkeypatch):
    Path("clip.mp4").write_text("")
    monkeypatch.setitem(sys.modules, "av", None)
    assert "needs the extra 'video'" in refused(*RUN, "clip.mp4")
