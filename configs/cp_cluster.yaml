# CP-Cluster: weaker near-copies raise a box's score and refine it; stronger neighbours lower it.
postprocess:
  method: cp_cluster
  iou_threshold: 0.6
