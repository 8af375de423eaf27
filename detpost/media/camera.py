"""A camera, a stream, or a file played at its own pace: always the newest frame."""

import os
import re
import threading
import time
from typing import NamedTuple

import cv2
import numpy as np

from detpost.errors import MediaError

TIMEOUT = 10.0  # seconds without a frame


class Shot(NamedTuple):
    image: np.ndarray
    number: int  # among all the frames that arrived
    time: float  # seconds from the first


def without_secrets(source: str) -> str:
    """A stream's address with only its scheme, host and port: passwords turn up in paths and queries too."""
    scheme, is_url, rest = source.partition("://")
    authority, *tail = re.split("[/?#]", rest, maxsplit=1)
    host = authority.rpartition("@")[2]
    certain = "@" not in "".join(tail) and re.fullmatch(r"([\w.-]+|\[[\w:]+\])(:\d+)?", host)
    return scheme + is_url + (host if certain else "")


class Camera:
    """A thread reads all the time, so that a slow consumer skips frames and never falls behind."""

    def __init__(self, source: str) -> None:
        self.name, self._is_file = without_secrets(source), os.path.isfile(source)
        # Both libraries would log the address, password and all.
        os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        waits = [
            cv2.CAP_PROP_OPEN_TIMEOUT_MSEC,
            int(TIMEOUT * 1000),
            cv2.CAP_PROP_READ_TIMEOUT_MSEC,
            int(TIMEOUT * 1000),
        ]
        if self._is_file:
            self._file = open(source, "rb")  # noqa: SIM115  (OpenCV crashes on a name that is not UTF-8)
            self._capture, advice = cv2.VideoCapture(self._file, cv2.CAP_FFMPEG, []), "it is not a playable video"
        elif source.isdecimal() and len(source) < 4:
            self.name, advice = (
                f"camera {source}",
                "check that it is plugged in, allowed and not in use, or try another number",
            )
            self._capture = cv2.VideoCapture(int(source))
        elif "://" in source and source.isprintable():
            self._capture, advice = (
                cv2.VideoCapture(source, cv2.CAP_FFMPEG, waits),
                "check the address and the password",
            )
        elif source.startswith("/dev/") and source.isprintable():
            self._capture, advice = cv2.VideoCapture(source), "check that it is plugged in, allowed and not in use"
        else:
            raise MediaError(
                f"{self.name.rpartition('@')[2]}: no such file; give a camera number, a stream URL or a video"
            )
        works, image = self._capture.read()
        if not works:
            self._capture.release()
            raise MediaError(f"{self.name}: no picture; {advice}")
        self._newest, self._taken, self._ended = Shot(image, 0, 0.0), -1, False
        self._arrival, self._stop = threading.Condition(), threading.Event()
        self._thread = threading.Thread(target=self._read, daemon=True)

    def take(self, wait: float) -> Shot | None:
        """The newest frame not yet taken, or None if none comes within `wait` seconds.

        Raises EOFError at the end of a file, and MediaError when a camera or a stream stops.
        """
        if self._taken < 0:
            self._heard = time.monotonic()
            self._thread.start()
        with self._arrival:
            self._arrival.wait_for(lambda: self._newest.number > self._taken or self._ended, wait)
            if self._newest.number > self._taken:
                self._taken = self._newest.number
                return self._newest
        if self._ended and self._is_file:
            raise EOFError
        if self._ended or (not self._is_file and time.monotonic() - self._heard > TIMEOUT):
            raise MediaError(
                f"{self.name} stopped sending pictures; check the cable or the connection, and start again"
            )
        return None

    def close(self) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join(TIMEOUT)
        if not self._thread.is_alive():
            self._capture.release()
            if self._is_file:
                self._file.close()

    def _read(self) -> None:
        start, first = time.monotonic(), self._capture.get(cv2.CAP_PROP_POS_MSEC)
        while not self._stop.is_set():
            works, image = self._capture.read()
            if not works:
                break
            self._heard = time.monotonic()
            moment = self._heard - start
            if self._is_file:
                due = (self._capture.get(cv2.CAP_PROP_POS_MSEC) - first) / 1000
                self._stop.wait(due - moment)
                moment = due
            with self._arrival:
                self._newest = Shot(image, self._newest.number + 1, moment)
                self._arrival.notify()
        with self._arrival:
            self._ended = True
            self._arrival.notify()
