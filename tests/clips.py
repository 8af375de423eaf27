"""Small videos to test with."""

import contextlib
import http.server
import importlib.util
import math
import struct
import threading
import time
import unittest.mock
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from detpost.evaluation.scenes import make_scene

SCENE = make_scene(0)[0]
NOISE = np.random.default_rng(0).integers(0, 255, (64, 128, 3), np.uint8)


def film(path, times, size=(320, 240), pixel_aspect=1, **options):
    """A clip of one scene, with a frame at each of these 1/30000 s."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("libx264", Fraction(30000, 1001), options={"g": "2"})
        stream.codec_context.width, stream.codec_context.height = size
        stream.codec_context.pix_fmt = "yuv444p"
        stream.codec_context.time_base = Fraction(1, 30000)
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        for moment in times:
            frame = av.VideoFrame.from_ndarray(cv2.resize(SCENE, size), "bgr24")
            frame.pts, frame.time_base = moment, Fraction(1, 30000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def turn(path, degrees, mirrored):
    """Set the display matrix of an MP4 or MOV file: turn anticlockwise, and then mirror."""
    cos, sin = round(math.cos(math.radians(degrees))), round(math.sin(math.radians(degrees)))
    flip = -1 if mirrored else 1
    matrix = [entry << 16 for entry in (flip * cos, -sin, 0, flip * sin, cos)]
    data = bytearray(Path(path).read_bytes())
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, *matrix)
    Path(path).write_bytes(data)


def numbered(path, count=60, codec="libx264", **options):
    """A clip of 25 frames a second, with B-frames, in which each frame shows its own number."""
    settings = {"g": "10", "bf": "2"}
    if codec == "libx264":
        settings["x264-params"] = "b-adapt=0:scenecut=0"
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 25, options=settings, width=128, height=64)
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(showing(number), "bgr24")
            frame.pts, frame.time_base = number, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)


def showing(number):
    """A picture with a number on it as bars."""
    image = np.roll(NOISE, number, axis=1)
    image[:16] = np.repeat([255 * (number >> bit & 1) for bit in range(8)], 16)[:, None]
    return image


def number_in(image):
    """The number that `showing` put on a picture."""
    return sum(int(image[4:12, 16 * bit + 4 : 16 * bit + 12].mean() > 128) << bit for bit in range(8))


def spoil_packet(path, index):
    """Overwrite the start of one of a video's packets."""
    with av.open(str(path)) as container:
        packet = [packet for packet in container.demux() if packet.size][index]
    data = path.read_bytes()
    start = data.index(bytes(packet)[:24], packet.pos)
    path.write_bytes(data[:start] + b"\xff" * 8 + data[start + 8 :])


def played(path):
    """A video's frames, as PyAV decodes them."""
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


@contextlib.contextmanager
def serving(folder=".", connections=()):
    """Serve a folder on this machine, and yield its host and port.

    `live.mjpg` is a camera. Each of `connections` lists the numbers that one connection shows before it drops, with
    None for a corrupt frame. After the last, the camera refuses.
    """
    connections = iter(connections)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def do_GET(self):
            with contextlib.suppress(ConnectionError):
                if self.path.startswith("/live.mjpg"):
                    self.send_pictures(next(connections, None))
                else:
                    super().do_GET()

        def send_pictures(self, numbers):
            if numbers is None:
                return self.send_error(503)
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for number in numbers:
                jpeg = b"\xff\xd8 rubbish" if number is None else cv2.imencode(".jpg", showing(number))[1].tobytes()
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                self.wfile.write(head + jpeg + b"\r\n")
                time.sleep(0.02)

        def log_message(self, *_):
            pass

    with (
        unittest.mock.patch.dict("os.environ", no_proxy="127.0.0.1"),
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def fault_maker(assets):
    """The shared script that writes faulty inputs, as a module, and the photo that it starts from."""
    spec = importlib.util.spec_from_file_location("faults", assets / "cases/faults.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module, min((assets / "data/coco/images").iterdir())
