"""From the files, folders and globs that a user names to inputs, in a fixed order and with unique names."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from detpost.errors import ArgumentError, listing
from detpost.media.addresses import is_address, without_secrets
from detpost.media.formats import count_pages, format_of
from detpost.media.images import is_image
from detpost.media.video import is_video

RUN_MARK = ".detpost"  # a folder that holds this is a run's output
VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".mpg", ".mpeg", ".vob", ".ts"),
    *(".mts", ".m2ts", ".3gp", ".ogv", ".mxf", ".dv", ".dav", ".y4m", ".h264", ".264", ".h265", ".265", ".hevc"),
}


class Input(NamedTuple):
    """An image, a page of a TIFF stack, or a video."""

    path: str
    name: str
    """Relative to the folder given, or to the common parent of several sources, with forward slashes."""
    is_video: bool = False
    page: int | None = None
    """Counts from 0 in a TIFF stack, whose pages share their `name`."""

    @property
    def unique_name(self) -> str:
        """`name`, or for a page a name of its own, such as `stack.tif.page0003.tif`."""
        return self.name if self.page is None else f"{self.name}.page{self.page:04d}.tif"


class Sources:
    """The inputs that files, folders and globs stand for.

    Folders are walked once, here. What vanishes afterwards is still an input, and reading it reports the fault. So is a
    folder that cannot be listed, and a named file that is neither an image nor a video.
    """

    def __init__(self, given: Sequence[str | os.PathLike[str]]) -> None:
        self.paths: dict[str, bool] = {}
        """Each file or folder, and whether it was named rather than matched by a glob."""
        for source in given:
            self._add_source(os.fspath(source))
        folders = set(filter(os.path.isdir, self.paths))
        self.root = common_root([path if path in folders else os.path.dirname(path) for path in self.paths])
        self.videos: set[str] = set()
        self.passed_over = 0
        """How many files in folders, or matched by globs, are not images."""
        self.count = 0
        self._names = io.BytesIO()  # each ends in a zero byte; a list would take five times the memory
        self._pages: dict[str, int] = {}

        followed = _Followed(folders)
        unknown = 0
        for source, is_named in self.paths.items():
            if source in folders:
                self._add_folder(source, followed)
            elif _is_image_file(source) or (is_named and os.path.isfile(source) and format_of(source)):
                self._add_file(source)
            elif _is_video_file(source, look_inside=is_named):
                self.videos.add(source)
                self._add_file(source)
            elif is_named:
                unknown += 1
                self._add_file(source)
            else:
                self.passed_over += 1
        if self.count == unknown:
            advice = "give images, videos, or folders that hold images"
            if self.passed_over:
                advice += "; name a video itself to run on it"
            raise ArgumentError(f"no images in {listing(given, 5)}; {advice}")

    def __iter__(self) -> Iterator[Input]:
        for entry in re.finditer(rb"[^\0]+", self._names.getvalue()):
            relative = os.fsdecode(entry[0])
            path = os.path.join(self.root, relative)
            name = input_name(relative)
            if path in self._pages:
                yield from (Input(path, name, page=page) for page in range(self._pages[path]))
            else:
                yield Input(path, name, path in self.videos)

    def _add_source(self, source: str) -> None:
        if os.path.exists(source):
            self.paths[os.path.abspath(source)] = True
            return
        if is_address(source):
            raise ArgumentError(f"{without_secrets(source)}: use `detpost webcam` for a stream")
        matches = _glob(source)
        if not matches:
            raise ArgumentError(f"{without_secrets(source)}: no such file or folder")
        for match in matches:
            self.paths.setdefault(os.path.abspath(match), False)

    def _add_folder(self, source: str, followed: _Followed) -> None:
        pending = [source]
        while pending:
            path = pending.pop()
            if path != source and path in self.paths:  # it has its own turn
                continue
            if not os.path.isdir(path):
                if _is_image_file(path):
                    self._add_file(path)
                else:
                    self.passed_over += 1
            elif path == source or (not os.path.isdir(os.path.join(path, RUN_MARK)) and followed.admits(path)):
                try:
                    names = sorted(os.listdir(path), reverse=True)
                except OSError:
                    self._add_file(path)
                else:
                    pending += [os.path.join(path, name) for name in names if not name.startswith(".")]

    def _add_file(self, path: str) -> None:
        relative = path.removeprefix(os.path.join(self.root, "")) if path != self.root else os.curdir
        self._names.write(os.fsencode(relative) + b"\0")
        may_be_stack = path in self.paths or path.lower().endswith((".tif", ".tiff"))
        pages = count_pages(path) if may_be_stack and os.path.isfile(path) else 1
        if pages > 1:
            self._pages[path] = pages
        self.count += pages


def common_root(folders: Sequence[str]) -> str:
    """The deepest folder that holds all of these, or "" if they lie on several Windows drives."""
    try:
        return os.path.commonpath(folders)
    except ValueError:
        return ""


def input_name(relative: str) -> str:
    """A path below the root with forward slashes. Without a root, the drive or the share becomes the first folder."""
    drive, rest = os.path.splitdrive(relative)
    path = re.sub("[:?]", "", drive) + rest
    return path.replace(os.path.sep, "/").lstrip("/")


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


def _is_image_file(path: str) -> bool:
    """A broken link counts, so that it is reported. A pipe or a device does not."""
    return (os.path.isfile(path) or not os.path.exists(path)) and is_image(path)


def _is_video_file(path: str, look_inside: bool) -> bool:
    if not os.path.isfile(path):
        return False
    return os.path.splitext(path)[1].lower() in VIDEO_SUFFIXES or (look_inside and is_video(path))


def _glob(source: str) -> list[Path]:
    """The matches, less those where a wildcard led to something hidden or into a run's output."""
    pattern = Path(os.path.expanduser(source))

    def wanted(match: Path) -> bool:
        steps = [step for step in (match, *match.parents) if not pattern.is_relative_to(step)]
        return not any(step.name.startswith(".") or os.path.isdir(step / RUN_MARK) for step in steps)

    try:  # unlike the glob module, pathlib does not follow link loops
        return sorted(filter(wanted, Path(pattern.anchor).glob(str(pattern.relative_to(pattern.anchor)))))
    except ValueError, OSError:
        return []
