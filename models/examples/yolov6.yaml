# YOLOv6 without --end2end. With it, use yolov6_end2end.yaml.
file: yolov6s.onnx
layout: {boxes: "outputs[:4]", objectness: "outputs[4]", scores: "outputs[5:]", box_coding: cxcywh}
