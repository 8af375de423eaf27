# No suppression: for NMS-free models, or to see the raw candidates.
postprocess:
  method: none
