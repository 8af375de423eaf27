"""`ClassRules`: what a config says about classes, with their names turned into a model's class ids."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from detpost.classes import ClassTable, find_class
from detpost.detections import ClassGroups, Detections
from detpost.errors import ArgumentError, ConfigError
from detpost.postprocess.settings import PostprocessSettings
from detpost.postprocess.stage import Stage


class ClassRules:
    """Making one checks every class that the settings name. `origin` names the config for an error.

    Attributes:
        names: the class names that the rules were made for.
        wanted: the class ids to report, or None for all.
        thresholds: the score threshold of each class that has its own.
        groups: which classes compete with each other, as `Detections.with_class_groups` takes it.
        stages: each stage, with its variant for each group that `per_class` gives other values.
    """

    def __init__(
        self, settings: PostprocessSettings, stages: Sequence[Stage], names: tuple[str, ...], origin: str
    ) -> None:
        self.names = names
        self._origin = origin
        self.wanted = self._ids("classes", settings.classes) if settings.classes else None
        own_settings = self._by_id("per_class", settings.per_class)
        self._default_threshold = settings.score_threshold
        self.thresholds = {class_id: own.score_threshold for class_id, own in own_settings.items()}
        self.groups: ClassGroups = "all" if settings.class_agnostic else self._groups(settings.class_groups)
        self.stages = [(stage, self._variants(stage)) for stage in stages]
        self._wanted_table = ClassTable(dict.fromkeys(self.wanted, True)) if self.wanted else None
        self._threshold_table = ClassTable(self.thresholds) if self.thresholds else None

    def of_wanted_classes(self, detections: Detections) -> Detections:
        """The detections whose classes are to be reported."""
        if self._wanted_table is None:
            return detections
        return detections.take(self._wanted_table.look_up(detections.class_ids, default=False).nonzero()[0])

    def passes(self, detections: Detections) -> np.ndarray:
        """Which detections score above their class's score threshold."""
        if self._threshold_table is None:
            return detections.scores > self._default_threshold
        thresholds = self._threshold_table.look_up(detections.class_ids, default=self._default_threshold)
        return detections.scores > thresholds.astype(detections.scores.dtype)

    def _ids(self, key: str, classes: Iterable[str]) -> list[int]:
        try:
            found = [class_id for name in classes for class_id in find_class(name, self.names)]
        except ArgumentError as error:
            raise ConfigError(f"{self._origin}: {key}: {error}") from None
        return list(dict.fromkeys(found))

    def _by_id[T](self, key: str, values: Mapping[str, T]) -> dict[int, T]:
        return {class_id: value for name, value in values.items() for class_id in self._ids(key, [name])}

    def _groups(self, class_groups: Sequence[Sequence[str]]) -> dict[int, int] | None:
        """From each grouped class to its group, which is numbered after its lowest class id."""
        group_of: dict[int, int] = {}
        for group in class_groups:
            members = self._ids("class_groups", group)
            for class_id in members:
                if class_id in group_of:
                    raise ConfigError(f"{self._origin}: class_groups: class {class_id} is in two groups; join them")
                group_of[class_id] = min(members)
        return group_of or None

    def _group_of(self, class_id: int) -> int:
        if isinstance(self.groups, str):
            return 0
        return (self.groups or {}).get(class_id, class_id)

    def _variants(self, stage: Stage) -> dict[int, Stage]:
        key = f"{stage.method}.per_class"
        variants: dict[int, Stage] = {}
        for class_id, changes in self._by_id(key, stage.per_class).items():
            variant = stage.variant(changes)
            if variants.setdefault(self._group_of(class_id), variant) != variant:
                problem = "classes of one group suppress each other, so they need the same values"
                raise ConfigError(f"{self._origin}: {key}: {problem}")
        return variants
