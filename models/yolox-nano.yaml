description: "YOLOX-nano by Megvii: the 80 COCO classes, 416x416, 3.7 MB"
licence: Apache-2.0
url: https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/yolox_nano.onnx
sha256: c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d
layout: yolox
names: coco
