# Matrix NMS: lower each score once, by its worst better neighbour.
postprocess:
  method: matrix_nms
  decay: gaussian
  sigma: 2.0  # multiplies IoU^2 here, so larger is harsher
