"""`Lookup`: which entry of a file of detections belongs to an image."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import PurePath

from detpost.errors import MediaError, listing
from detpost.proposals.results.entries import Entry, Results

type Frames = dict[int | None, Entry]
"""The entries of one file name, by frame or page. A still image has the one key None."""


class Lookup:
    """Finds entries by an image's path.

    An entry belongs to an image with the same stem, whatever the letter case and leading zeros. Folders in the entry's
    name must be the image's too, apart from those that all entries share: `val/a/1.jpg` and `val/b/1.jpg` go with
    `photos/a/1.jpg` and `photos/b/1.jpg`. Of several such entries, the one that says most about the path wins.
    """

    def __init__(self, results: Results) -> None:
        self.by_name: dict[str, Frames] = defaultdict(dict)
        for entry in results.entries:
            if self.by_name[entry.name].setdefault(entry.index, entry) is not entry:
                raise ValueError(f"{entry.name} is listed twice")
        all_folders = [_spell(name).split("/")[:-1] for name in self.by_name]
        shared = len(os.path.commonprefix(all_folders))  # noqa: RUF071 (of lists, so it compares whole folders)
        self._by_tail: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name, folders in zip(self.by_name, all_folders):
            file_name = _spell(name).rpartition("/")[2]
            # An image id may be a stem with a dot in it.
            for stem in {_without_zeros(os.path.splitext(file_name)[0]), file_name}:
                self._by_tail[(*folders[shared:], stem)].append(name)
        self._most_folders = max(map(len, self._by_tail), default=1) - 1

    def name_for(self, path: str) -> str | None:
        """The name under which an image or video is listed, if it is."""
        *folders, file_name = _spell(PurePath(os.path.abspath(path)).as_posix()).split("/")
        stem = _without_zeros(os.path.splitext(file_name)[0])
        for depth in range(min(self._most_folders, len(folders)), -1, -1):
            if names := self._by_tail.get((*folders[len(folders) - depth :], stem)):
                return _closest(names, os.path.basename(path))
        return None

    def unused(self, used: Collection[str]) -> list[str]:
        """The names that have detections but are not among those used."""
        read = {entry.file for name in used for entry in self.by_name[name].values() if entry.file}
        unused = []
        for name, frames in self.by_name.items():
            entries = [entry for entry in frames.values() if entry.file not in read and not entry.is_empty]
            if name not in used and entries:
                unused.append(entries[0].file or name)
        return list(dict.fromkeys(unused))


def _closest(names: Sequence[str], file_name: str) -> str:
    """Of names that differ only in suffix, letter case or leading zeros, the one that is spelled as the file is."""
    if len(names) == 1:
        return names[0]
    stem = os.path.splitext(file_name)[0]
    for spelling in (file_name, f"{file_name}.txt", f"{stem}.txt", stem):
        for name in names:
            if name.rpartition("/")[2] == spelling:
                return name
    raise MediaError(f"its detections could be those of any of {listing(names, 4)}; name it as one of them")


def _spell(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().removeprefix("./")


def _without_zeros(stem: str) -> str:
    return stem.lstrip("0") if stem.isdecimal() else stem
