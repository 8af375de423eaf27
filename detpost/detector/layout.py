"""A layout: where a model's outputs keep each value, and how it is coded. It is data only."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from detpost.detector.preprocess import Positive, Side
from detpost.section import Section, as_list

GRID_CODINGS = ("grid", "distance", "prior")
"""The box codings whose values count from the cells of a grid."""
CHECKED_KEYS = frozenset({"box_coding", "box_units", "score_coding"})
"""The keys whose values are checked against the model's outputs, unless a card states them."""


def _flatten_pairs(level: Any) -> Any:
    """Let one level's anchors be written as [[w, h], [w, h]] as well as [w, h, w, h]."""
    if isinstance(level, list | tuple) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in level):
        return [side for pair in level for side in pair]
    return level


Picks = Annotated[tuple[str, ...], BeforeValidator(as_list)]
BoxCount = Annotated[int, Field(ge=1, le=64)]
LevelAnchors = Annotated[tuple[Positive, ...], BeforeValidator(_flatten_pairs), Field(max_length=128)]


def _optional_pick(description: str) -> Any:
    return Field((), description=description)


class Layout(Section):
    """Where a model's outputs keep each value, and how it is coded.

    A pick is an output's name, a pattern such as `cls_*`, or its position, and then optionally some columns:
    `output0[4:]`, `0[:4]`. Several outputs are the levels of a feature pyramid, joined largest first.
    """

    # Where each value lies.
    boxes: Picks = Field(min_length=1, description="4 columns, or 4 x bins of a distribution over distances")
    box_sizes: Picks = _optional_pick("a box's last 2 columns, where `boxes` has only the first 2")
    scores: Picks = Field(min_length=1, description="a column for each class, or one column with class_ids")
    class_ids: Picks = _optional_pick("the class of each row; rows with a negative one are padding")
    objectness: Picks = _optional_pick("a factor of every class's score")
    angle: Picks = _optional_pick("a rotated box's angle, in radians")
    keypoints: Picks = _optional_pick("x, y and perhaps a confidence for each point")
    mask_coefficients: Picks = _optional_pick("the weights of the prototypes")
    prototypes: Picks = _optional_pick("(batch, coefficients, height, width) mask prototypes")
    count: Picks = _optional_pick("how many rows are real")
    batch_index: Picks = _optional_pick("for one table of the whole batch: each row's image")
    channels_first: bool = Field(False, description="outputs are (batch, columns, rows...), not (batch, rows, columns)")
    boxes_per_row: BoxCount = Field(1, description="a row holds this many records side by side; picks count in one")
    shared_scores: bool = Field(
        False, description="a row's boxes share its scores; each other pick has the columns of all its boxes"
    )

    # How boxes are coded.
    box_coding: Literal["xyxy", "yxyx", "cxcywh", "grid", "distance", "prior"] = Field(
        "xyxy",
        description="grid: a centre and a size that count from a cell; distance: left, top, right and bottom of "
        "the cell's point, in strides; prior: SSD offsets from prior boxes",
    )
    box_units: Literal["pixels", "relative"] = Field("pixels", description="pixels of the input, or 0 to 1 of its size")
    axis_order: Literal["xy", "yx"] = Field("xy", description="yx: boxes and keypoints give y before x")
    centre_coding: Literal["linear", "doubled", "tanh", "pixels"] = Field(
        "linear", description="for grid, the offset from the cell: v, 2v - 0.5 or tanh(v) strides, or v pixels"
    )
    size_coding: Literal["exp", "squared", "pixels", "relative"] = Field(
        "exp", description="for grid: exp(v) or (2v)^2 times the anchor or else the stride, v pixels, or v of the input"
    )
    box_sigmoid: Literal["none", "centre", "size", "both"] = Field(
        "none", description="for grid: which values are logits, and pass through a sigmoid first"
    )

    # The grid.
    strides: tuple[Side, ...] = Field((8, 16, 32), min_length=1, max_length=16, description="the stride of each level")
    grid_rounding: Literal["up", "down"] = Field(
        "up", description="how input size / stride is rounded to a level's size"
    )
    cell_offset: float = Field(0, description="where a cell's point lies: 0 its corner, 0.5 its centre")
    rows_per_cell: BoxCount | tuple[BoxCount, ...] = Field(
        1, description="rows that share a cell, where there are no anchors: one number, or one for each level"
    )
    row_order: Literal["cell", "anchor"] = Field(
        "cell", description="cell: a cell's rows are consecutive; anchor: a level has all cells for each anchor in turn"
    )
    anchors: tuple[LevelAnchors, ...] = Field((), description="for each level: width, height, width, ... in pixels")
    prior_sizes: tuple[tuple[Positive, ...], ...] = Field((), description="sides of each level's square priors")
    prior_spacing: Literal["stride", "even"] = Field("stride", description="even spreads cells over the input")
    variances: tuple[float, float] = Field((0.1, 0.2), description="SSD's factors for centre and size offsets")

    # How scores and keypoints are coded.
    score_coding: Literal["probability", "sigmoid", "softmax", "geometric_mean"] = Field(
        "probability", description="what turns columns into scores; geometric_mean is sqrt(class * objectness)"
    )
    objectness_weight: float = Field(
        0.5, gt=0, lt=1, description="w in a weighted geometric_mean: objectness^w * class^(1 - w)"
    )
    background: Literal["none", "first", "last"] = Field("none", description="a score column that is no class")
    keypoint_size: int = Field(3, ge=2, le=3, description="columns per keypoint")
    keypoint_coding: Literal["like_boxes", "doubled", "anchor", "in_box"] = Field(
        "like_boxes",
        description="doubled: (cell + 2v) * stride, with the confidence as a logit; anchor: the cell's point + "
        "v * anchor; in_box: from 0 to 1 across the box",
    )
    nms_free: bool = Field(False, description="the model suppresses duplicates itself")

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        levels = len(self.strides)
        has_priors = len(self.prior_sizes) == levels and all(self.prior_sizes)
        if self.box_coding == "prior" and not (has_priors or self.anchors):
            raise ValueError("box_coding prior needs one list of prior_sizes for each of the strides")
        in_pairs = all(level and len(level) % 2 == 0 for level in self.anchors)
        if self.anchors and (len(self.anchors) != levels or not in_pairs):
            raise ValueError("anchors needs one list of width, height, width, height, ... for each of the strides")
        if self.box_coding == "grid" and self.size_coding == "squared" and not self.anchors:
            raise ValueError("size_coding squared needs anchors")
        if isinstance(self.rows_per_cell, tuple) and len(self.rows_per_cell) != levels:
            raise ValueError("rows_per_cell needs one number, or one for each of the strides")
        if bool(self.mask_coefficients) != bool(self.prototypes):
            raise ValueError("mask_coefficients and prototypes go together")
        if self.keypoint_coding in ("doubled", "anchor") and not self.has_grid:
            raise ValueError(f"keypoint_coding {self.keypoint_coding} needs a box_coding with a grid")
        if self.score_coding == "geometric_mean" and self.objectness_weight != 0.5 and not self.objectness:
            raise ValueError("objectness_weight needs objectness")
        return self

    @property
    def has_grid(self) -> bool:
        """Whether box values count from the cells of a grid."""
        return self.box_coding in GRID_CODINGS

    def settings(self) -> dict[str, Any]:
        """The keys that differ from the defaults and those that are checked, as a card states them."""
        stated = self.model_dump(exclude_defaults=True).keys() | CHECKED_KEYS
        keys = self.model_dump(mode="json", include=stated)
        for key, value in keys.items():
            is_single_pick = isinstance(value, list) and len(value) == 1 and isinstance(value[0], str)
            if is_single_pick:
                keys[key] = value[0]
        return keys

    def changed(self, **keys: Any) -> Layout:
        """A copy with some keys replaced."""
        return Layout.parse(self.settings() | keys)
