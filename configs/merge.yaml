# Greedy merging: the best box grows to take in those that overlap it. For objects found in pieces.
postprocess:
  method: merge
  overlap: ios
  iou_threshold: 0.5
