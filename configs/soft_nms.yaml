# Gaussian Soft-NMS: lower the scores of overlapping boxes instead of removing them.
# What it keeps has a low score, so try it with a lower score_threshold too.
postprocess:
  method: soft_nms
  decay: gaussian  # score * exp(-IoU^2 / sigma)
  sigma: 0.5       # smaller is harsher
