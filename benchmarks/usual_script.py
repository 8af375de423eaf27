"""The one loop that people write for YOLOX with onnxruntime and OpenCV, with default settings."""

import json

import cv2
import numpy as np

SIZE = 416


def load(model):
    import onnxruntime

    levels = [
        np.column_stack([np.indices((SIZE // s,) * 2)[::-1].reshape(2, -1).T, [s] * (SIZE // s) ** 2])
        for s in (8, 16, 32)
    ]
    return onnxruntime.InferenceSession(model), np.concatenate(levels, dtype=np.float32)


def run(session, grid, paths, out, names, draw):
    """Returns the number of detections."""
    total = 0
    with open(out / "detections.jsonl", "w") as records:
        for path in paths:
            image = cv2.imread(str(path))
            height, width = image.shape[:2]
            gain = min(SIZE / height, SIZE / width)
            small = cv2.resize(image, (int(width * gain), int(height * gain)))
            canvas = np.full((SIZE, SIZE, 3), 114, np.uint8)
            canvas[: small.shape[0], : small.shape[1]] = small
            rows = session.run(None, {"images": np.ascontiguousarray(canvas.transpose(2, 0, 1)[None], np.float32)})[0][
                0
            ]
            centres, sides = (rows[:, :2] + grid[:, :2]) * grid[:, 2:], np.exp(rows[:, 2:4]) * grid[:, 2:]
            table = rows[:, 4:5] * rows[:, 5:]
            classes = table.argmax(1)
            scores = table[np.arange(len(table)), classes]
            passed = scores > 0.25
            boxes, scores, classes = (
                np.hstack([centres - sides / 2, sides])[passed] / gain,
                scores[passed],
                classes[passed],
            )
            found = []
            for i in cv2.dnn.NMSBoxesBatched(boxes, scores, classes.astype(np.int32), 0.25, 0.5):
                x, y, w, h = boxes[i].tolist()
                box, label = [max(x, 0), max(y, 0), min(x + w, width), min(y + h, height)], names[classes[i]]
                found.append({"box": box, "score": float(scores[i]), "class_id": int(classes[i]), "label": label})
                if draw:
                    left, top, right, bottom = map(round, box)
                    text = f"{label} {scores[i]:.2f}"
                    (text_width, text_height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.45, 1)
                    cv2.rectangle(image, (left, top), (right, bottom), (255, 128, 0), 2)
                    cv2.rectangle(image, (left, top - text_height - 6), (left + text_width, top), (255, 128, 0), -1)
                    cv2.putText(
                        image, text, (left, top - 4), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA
                    )
            records.write(
                json.dumps({"source": path.name, "width": width, "height": height, "detections": found}) + "\n"
            )
            if draw:
                cv2.imwrite(str(out / path.name), image, [cv2.IMWRITE_JPEG_QUALITY, 90])
            total += len(found)
    return total
