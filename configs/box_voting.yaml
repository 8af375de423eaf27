# NMS, then each kept box moves to the weighted mean of the candidates around it.
postprocess:
  - method: nms
    iou_threshold: 0.5
  - method: box_voting
    iou_threshold: 0.8  # candidates vote from this IoU up
