"""From the files, folders and globs that a user names to inputs, in a fixed order and with unique names."""

import os
from collections.abc import Iterable, Iterator, Sequence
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
            if "://" in source:
                raise ArgumentError(f"{without_secrets(source)}: use `detpost webcam` for a stream")
            if not (matches := _glob(source)):
                raise ArgumentError(f"{source}: no such file or folder")
            self.paths |= dict.fromkeys(map(os.path.abspath, matches))
        self._folders = set(filter(os.path.isdir, self.paths))
        parents = [path if path in self._folders else os.path.dirname(path) for path in self.paths]
        self.root = os.path.commonpath(parents) if parents else ""
        self.videos = set(filter(_is_video, self.paths))
        self.passed_over = 0
        self.count = sum(1 for _ in self)
        if not self.count:
            videos = "; name a video itself to run on it" if self.passed_over else ""
            raise ArgumentError(f"no images in {listing(given, 5)}; give image files or folders that hold some{videos}")

    def __iter__(self) -> Iterator[Input]:
        self.passed_over, skip = 0, len(os.path.join(self.root, ""))
        followed = _Followed(self._folders)
        for source in self.paths:
            for path in [source] if source in self.videos else self._walk(source, followed):
                yield Input(path, path[skip:].replace(os.sep, "/"), path in self.videos)

    def _walk(self, source: str, followed: "_Followed") -> Iterator[str]:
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
            elif path == source or (not os.path.isdir(os.path.join(path, RUN_MARK)) and followed.admits(path)):
                try:
                    names = sorted(os.listdir(path), reverse=True)
                except OSError:
                    yield path  # reading it makes an error record
                else:
                    pending += [os.path.join(path, name) for name in names if not name.startswith(".")]


class _Followed:
    """The real folders that are walked. A link into one, or to a parent of one, would repeat it."""

    def __init__(self, folders: Iterable[str]) -> None:
        self._folders: set[Path] = set()
        self._parents: set[Path] = set()
        for folder in folders:
            self._add(Path(folder).resolve())

    def admits(self, folder: str) -> bool:
        if not os.path.islink(folder):
            return True
        target = Path(folder).resolve()
        if target in self._parents or not self._folders.isdisjoint([target, *target.parents]):
            return False
        self._add(target)
        return True

    def _add(self, folder: Path) -> None:
        self._folders.add(folder)
        self._parents.update(folder.parents)


def _is_video(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in VIDEO_SUFFIXES and os.path.isfile(path) and not is_image(path)


def _glob(source: str) -> list[Path]:
    """The matches, less those where a wildcard led to something hidden or into a run's output."""
    pattern = Path(os.path.expanduser(source))

    def wanted(match: Path) -> bool:
        steps = [step for step in (match, *match.parents) if not pattern.is_relative_to(step)]
        return not any(step.name.startswith(".") or os.path.isdir(step / RUN_MARK) for step in steps)

    try:  # unlike the glob module, pathlib does not follow link loops
        return sorted(filter(wanted, Path(pattern.anchor).glob(str(pattern.relative_to(pattern.anchor)))))
    except (ValueError, OSError):
        return []
