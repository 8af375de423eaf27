# YOLOv6 exported with --end2end --ort.
file: yolov6s.onnx
layout: {boxes: det_boxes, scores: det_scores, class_ids: det_classes, count: num_dets, nms_free: true}
