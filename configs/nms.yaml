# Classic NMS: keep the best box and remove those that overlap it.
postprocess:
  method: nms
  iou_threshold: 0.5  # raise it to keep more boxes in crowds
  overlap: iou        # iou | ios | diou
