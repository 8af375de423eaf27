# Linear Soft-NMS: like NMS, but an overlapping box loses score instead of being removed.
postprocess:
  method: soft_nms
  decay: linear       # score * (1 - IoU)
  iou_threshold: 0.5  # boxes that overlap less are left alone
