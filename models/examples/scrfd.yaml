# InsightFace's SCRFD with landmarks. For a model without them, delete the keypoints line.
file: scrfd_10g_bnkps.onnx
layout:
  scores: ["0", "1", "2"]
  boxes: ["3", "4", "5"]
  keypoints: ["6", "7", "8"]
  keypoint_size: 2
  box_coding: distance
  strides: [8, 16, 32]
  rows_per_cell: 2
preprocess: {align: top_left, rounding: down, padding: 0, divide_by: 1, mean: 127.5, std: 128}
names: [face]
