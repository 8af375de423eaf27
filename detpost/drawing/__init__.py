"""Pictures of detections."""

from detpost.drawing.annotate import draw, draw_on

__all__ = ["draw", "draw_on"]
