# YOLOv7 exported with --grid --end2end --max-wh. With only --grid it is recognised as yolov5.
file: yolov7.onnx
layout: {batch_index: "0[0]", boxes: "0[1:5]", class_ids: "0[5]", scores: "0[6]", nms_free: true}
