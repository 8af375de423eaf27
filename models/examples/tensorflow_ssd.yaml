# TensorFlow's SSD through tf2onnx: a uint8 NHWC input, and COCO category ids.
file: ssd_mobilenet_v1.onnx
layout:
  boxes: "detection_boxes*"
  scores: "detection_scores*"
  class_ids: "detection_classes*"
  count: "num_detections*"
  box_coding: yxyx
  box_units: relative
  nms_free: true
preprocess: {resize: stretch, divide_by: 1}
names: coco91
