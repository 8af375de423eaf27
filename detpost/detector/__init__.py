"""From an ONNX file and an image to candidates in the image's own coordinates."""

from detpost.detector.decoder import Decoder
from detpost.detector.detector import Detector
from detpost.detector.layout import Layout
from detpost.detector.preprocess import Placement, Preprocess
from detpost.detector.recognition import LAYOUTS, Match, Probe, register_layout

__all__ = ["LAYOUTS", "Decoder", "Detector", "Layout", "Match", "Placement", "Preprocess", "Probe", "register_layout"]
