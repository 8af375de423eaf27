# DIoU-NMS: NMS that spares overlapping boxes whose centres lie apart.
postprocess:
  method: nms
  iou_threshold: 0.5
  overlap: diou
