"""From the files, folders and globs that a user names to inputs, in a fixed order and with unique names."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from detpost.errors import ArgumentError, listing
from detpost.media.camera import without_secrets
from detpost.media.images import is_image

RUN_MARK = ".detpost"  # a folder that holds this is a run's output
VIDEO_SUFFIXES = {
    f".{name}"
    for name in [
        "mp4",
        "m4v",
        "mov",
        "mkv",
        "webm",
        "avi",
        "wmv",
        "flv",
        "mpg",
        "mpeg",
        "ts",
        "mts",
        "m2ts",
        "3gp",
        "ogv",
    ]
}


class Input(NamedTuple):
    path: str
    name: str
    """Relative to the folder given, or to the common parent of several sources, with forward slashes."""
    is_video: bool = False


class Sources:
    """Iterating walks the folders afresh, so memory does not grow with the number of files."""

    def __init__(self, given: Sequence[str | Path]) -> None:
        self.paths: dict[str, None] = {}
        for source in map(str, given):
            if os.path.exists(source):
                self.paths[os.path.abspath(source)] = None
                continue
            if not (matches := sorted(glob.glob(os.path.expanduser(source), recursive=True))):
                advice = "use `detpost webcam` for a stream" if "://" in source else "no such file or folder"
                raise ArgumentError(f"{without_secrets(source)}: {advice}")
            wanted = (match for match in matches if os.path.isdir(match) or _is_video(match) or _is_image_file(match))
            self.paths |= {os.path.abspath(match): None for match in wanted if not _in_run(match, source)}
        self._folders = {path: os.path.realpath(path) for path in self.paths if os.path.isdir(path)}
        parents = [path if path in self._folders else os.path.dirname(path) for path in self.paths]
        self.root = os.path.commonpath(parents) if parents else ""
        self.videos = {path for path in self.paths if path not in self._folders and _is_video(path)}
        self.passed_over = 0
        self.count = sum(1 for _ in self)
        if not self.count:
            videos = "; name a video itself to run on it" if self.passed_over else ""
            raise ArgumentError(f"no images in {listing(given, 5)}; give image files or folders that hold some{videos}")

    def __iter__(self) -> Iterator[Input]:
        self.passed_over, skip = 0, len(os.path.join(self.root, ""))
        followed = set(self._folders.values())
        for source in self.paths:
            for path in [source] if source in self.videos else self._walk(source, followed):
                yield Input(path, path[skip:].replace(os.sep, "/"), path in self.videos)

    def _walk(self, source: str, followed: set[str]) -> Iterator[str]:
        pending = [source]
        while pending:
            path = pending.pop()
            if path != source and path in self.paths:  # it has its own turn
                continue
            if not os.path.isdir(path):
                if (os.path.isfile(path) or not os.path.exists(path)) and is_image(path):
                    yield path
                else:
                    self.passed_over += 1
            elif path == source or not (os.path.isdir(os.path.join(path, RUN_MARK)) or _leads_back(path, followed)):
                try:
                    names = sorted(os.listdir(path), reverse=True)
                except OSError:
                    yield path  # reading it makes an error record
                else:
                    pending += [os.path.join(path, name) for name in names if not name.startswith(".")]


def _leads_back(folder: str, followed: set[str]) -> bool:
    """Whether this is a link into, or to a parent of, a folder that is walked anyway."""
    if not os.path.islink(folder):
        return False
    target = Path(folder).resolve()
    if any(target.is_relative_to(other) or Path(other).is_relative_to(target) for other in followed):
        return True
    followed.add(str(target))
    return False


def _is_video(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in VIDEO_SUFFIXES and not _is_image_file(path)


def _is_image_file(path: str) -> bool:
    return os.path.isfile(path) and is_image(path)


def _in_run(match: str, pattern: str) -> bool:
    """Whether a wildcard, and not the fixed start of the pattern, led into a run's output."""
    folders = [Path(match), *Path(match).parents]
    return any((folder / RUN_MARK).is_dir() and not Path(pattern).is_relative_to(folder) for folder in folders)
