# An mmdeploy detector (boxes only). Take the pre-processing from the model's own pipeline.json.
file: end2end.onnx
layout: {boxes: "dets[:4]", scores: "dets[4]", class_ids: labels, nms_free: true}
preprocess: {align: top_left, divide_by: 1, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
