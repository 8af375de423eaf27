import contextlib
import http.server
import os
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import cv2
import pytest
from conftest import DETPOST, records, snapshot, wait_until
from test_video import SCENE, film, played

from detpost import Pipeline
from detpost.media.camera import without_secrets

WEBCAM = "webcam", "--model", "circles"


def test_a_slow_model_skips_frames_and_keeps_up(cli, monkeypatch):
    film("clip.mp4", range(0, 45000, 1001))
    run = Pipeline.run
    monkeypatch.setattr(Pipeline, "run", lambda *arguments: time.sleep(0.15) or run(*arguments))
    printed = cli(*WEBCAM, "clip.mp4", "--no-window", "--out", "out")
    numbers = [record["frame"] for record in records("out")]
    assert len(numbers) < 14 and numbers[-1] == 44
    assert f"{45 - len(numbers)} dropped" in printed.err
    assert [frame.time for frame in played("out/webcam.mp4")[3]] == pytest.approx(
        [each["time"] for each in records("out")], abs=0.002
    )


def test_a_stream_that_stops_keeps_its_recording_and_its_password(cli, monkeypatch):
    picture = cv2.imencode(".jpg", SCENE)[1].tobytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for _ in range(30):
                self.wfile.write(
                    b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(picture), picture)
                )
                time.sleep(0.03)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://admin:hunter2@127.0.0.1:{server.server_port}/live.mjpg?pwd=hunter2"
        printed = cli(*WEBCAM, url, "--no-window", "--out", "out", status=1)
        server.shutdown()
    assert "stopped sending pictures" in printed.err
    assert len(played("out/webcam.mp4")[3]) == len(records("out")) > 0
    assert "hunter2" not in repr([printed, snapshot("out"), Path("out/.detpost/journal").read_text()])


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://me:p@ss@cam.example:554/a", "rtsp://cam.example:554"),
        ("rtsp://me:12/34@cam.example/a", "rtsp://"),
        ("http://cam.example/user=me_password=secret", "http://cam.example"),
        ("http://cam.example/video?pwd=top@secret", "http://"),
        ("rtsp://me:secret", "rtsp://"),
        ("clip.mp4", "clip.mp4"),
    ],
)
def test_secrets_are_left_out(address, shown):
    assert without_secrets(address) == shown


def test_no_camera_and_no_display(refused, monkeypatch):
    assert "camera 99: no picture; check that it is plugged in" in refused(*WEBCAM, "99", "--out", "out")
    film("clip.mp4", [0])
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    assert "--no-window" in refused(*WEBCAM, "clip.mp4", "--out", "out")


@pytest.fixture
def display(monkeypatch):
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    with subprocess.Popen(
        ["Xvfb", "-displayfd", "1", "-noreset", "-screen", "0", "1700x900x24"], stdout=subprocess.PIPE, text=True
    ) as server:
        monkeypatch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
        yield
        server.terminate()


def test_in_a_real_window(display, assets, tmp_path):
    config, out, log = tmp_path / "live.yaml", tmp_path / "out", tmp_path / "log"
    config.write_text("postprocess: nms")
    video, model = assets / "data/video/one-by-one-person-detection.mp4", assets / "models/yolox_nano.onnx"
    command = [*DETPOST, "webcam", video, "-m", model, "-c", config, "-c", "soft_nms", "--out", out]

    def frames():
        return (out / "detections.jsonl").read_text().count("\n") if (out / "detections.jsonl").exists() else 0

    def press(*keys):
        """Press keys, and return the snapshot taken after them."""
        name = out / f"snapshot_{len(list(out.glob('snap*'))) + 1:03d}.png"
        for key in [*keys, "s"]:  # OpenCV holds one key, so let frames go by between them
            before, deadline = frames(), time.monotonic() + 3
            wait_until(lambda before=before, deadline=deadline: frames() > before + 1 or time.monotonic() > deadline)
            subprocess.run(["xdotool", "mousemove", "200", "200", "key", key], check=True)
        wait_until(name.exists)
        return cv2.imread(str(name))

    with contextlib.ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, stderr=stack.enter_context(log.open("w"))))
        stack.callback(process.kill)
        wait_until(lambda: frames() > 5)
        plain = press("n", "n", "minus", "bracketright", "r")
        assert press("c").shape[1] > 2 * plain.shape[1]
        config.write_text("postprocess: {method: nms, iou_threshold: 50}")
        wait_until(lambda: "keeping nms 0.55 iou" in log.read_text())
        assert press("c").shape[0] > plain.shape[0]  # the error has a line of its own
        config.write_text("postprocess: {method: soft_nms, decay: linear}")
        wait_until(lambda: "now soft_nms linear" in log.read_text())
        assert press("space").shape == plain.shape
        paused = frames()
        time.sleep(0.5)
        assert frames() == paused
        subprocess.run(["xdotool", "key", "q"], check=True)
        assert process.wait(30) == 0
    assert len(played(out / "webcam.mp4")[3]) == paused


def test_ctrl_c_ends_a_recording_properly(tmp_path):
    film(tmp_path / "clip.mp4", range(0, 3_000_000, 6000))
    with subprocess.Popen([*DETPOST, *WEBCAM, "clip.mp4", "--no-window", "--out", "out"], cwd=tmp_path) as process:
        wait_until(
            lambda: (tmp_path / "out/detections.jsonl").exists() and os.path.getsize(tmp_path / "out/detections.jsonl")
        )
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    assert len(played(tmp_path / "out/webcam.mp4")[3]) == len(records(tmp_path / "out"))
