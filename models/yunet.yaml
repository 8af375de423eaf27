description: "YuNet by Shiqi Yu, Wei Wu et al.: faces with five landmarks, 640x640, 0.2 MB"
licence: MIT
url: https://github.com/opencv/opencv_zoo/raw/main/models/face_detection_yunet/face_detection_yunet_2023mar.onnx
sha256: 8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4
layout: yunet
defaults:
  score_threshold: 0.6
  postprocess: {method: nms, iou_threshold: 0.3}
