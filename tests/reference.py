"""Each method written plainly from its published rule: slow, short and independent of the kernels."""

import numpy as np
import shapely


def overlaps(box, boxes, measure="iou"):
    if len(box) == 5:
        one, others = polygon(box), [polygon(other) for other in boxes]
        shared, area, areas = shapely.area(shapely.intersection(one, others)), one.area, shapely.area(others)
    else:
        shared = (np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])).clip(0).prod(1)
        area, areas = (box[2:] - box[:2]).prod(), (boxes[:, 2:] - boxes[:, :2]).prod(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        ratio = shared / (np.minimum(area, areas) if measure == "ios" else areas + area - shared)
        if measure == "diou":
            offset = (boxes[:, :2] - box[:2] + (boxes[:, 2:] - box[2:])) / 2
            span = np.maximum(box[2:], boxes[:, 2:]) - np.minimum(box[:2], boxes[:, :2])
            ratio = ratio - (offset**2).sum(1) / (span**2).sum(1)
    return np.where(shared > 0, ratio, 0)


def polygon(box):
    cx, cy, w, h, angle = map(float, box)
    upright = shapely.box(cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2)
    return shapely.affinity.rotate(upright, angle, origin=(cx, cy), use_radians=True)


def best_first(scores, floor=-np.inf):
    return [i for i in np.argsort(-scores, kind="stable") if scores[i] > floor]


def nms(boxes, scores, classes, threshold, measure="iou"):
    keep, removed = [], np.zeros(len(boxes), bool)
    for i in best_first(scores):
        if not removed[i]:
            keep.append(i)
            removed |= (overlaps(boxes[i], boxes, measure) > threshold) & (classes == classes[i])
    return keep


def soft_nms(boxes, scores, classes, floor, sigma=None, threshold=None):
    scores, kept = scores.copy(), {}
    while len(scores) and scores.max() > floor:
        i = scores.argmax()
        kept[i] = scores[i]
        iou = overlaps(boxes[i], boxes) * (classes == classes[i])
        scores *= np.exp(-(iou**2) / sigma) if sigma else np.where(iou > threshold, 1 - iou, 1)
        scores[i] = -1
    return kept


def matrix_nms(boxes, scores, classes, floor, sigma=None):
    def f(iou):
        return np.exp(-sigma * iou**2) if sigma else 1 - iou

    order = np.array(best_first(scores, floor), int)
    final, worst = scores.copy(), np.zeros(len(boxes))
    for rank, j in enumerate(order):
        higher = order[:rank][classes[order[:rank]] == classes[j]]
        iou = overlaps(boxes[j], boxes[higher])
        worst[j] = iou.max(initial=0)
        usable = worst[higher] < 1
        final[j] *= (f(iou[usable]) / f(worst[higher][usable])).min(initial=1)
    return {i: final[i] for i in best_first(final, floor)}


def cp_cluster(boxes, scores, classes, floor, threshold, friend_floor):
    for turn, limit in enumerate([threshold, threshold + 0.2]):
        order = np.array(best_first(scores, floor), int)
        new_boxes, new_scores = boxes.copy(), scores.copy()
        for rank, i in enumerate(order):
            iou = overlaps(boxes[i], boxes) * (classes == classes[i])
            weaker, stronger = order[rank + 1 :], order[:rank]
            friends = weaker[(iou[weaker] >= 0.8) & (scores[weaker] > friend_floor)]
            if len(friends):
                s, m, n = scores[i], scores[friends[0]], len(friends)
                new_scores[i] += (1 - s) * m * n / (n + 1)
                new_boxes[i] = (s * boxes[i] + m * boxes[friends[0]]) / (s + m)
            enemies = iou[stronger][iou[stronger] > limit]
            if len(enemies):
                new_scores[i] *= 1 - (enemies.max() if turn else enemies[0])
        boxes, scores = new_boxes, new_scores
    keep = best_first(scores, floor)
    return keep, boxes[keep], scores[keep]


def merge(boxes, scores, classes, threshold, measure, member_floor):
    keep, merged, free = [], [], np.ones(len(boxes), bool)
    order = np.array(best_first(scores), int)
    for i in order:
        if free[i]:
            free[i], box = False, boxes[i]
            claimed = free & (overlaps(box, boxes, measure) >= threshold) & (classes == classes[i])
            free &= ~claimed
            for j in order[claimed[order]]:
                if scores[j] > member_floor and overlaps(box, boxes[[j]], measure)[0] >= threshold:
                    box = np.r_[np.minimum(box[:2], boxes[j, :2]), np.maximum(box[2:], boxes[j, 2:])]
            keep.append(i)
            merged.append(box)
    return keep, np.reshape(merged, (-1, 4))


def vote(kept, kept_classes, boxes, scores, classes, threshold, floor, sigma=None):
    voted = kept.copy()
    for i, box in enumerate(kept):
        iou = overlaps(box, boxes)
        weights = scores * ((iou >= threshold) & (iou > 0) & (classes == kept_classes[i]) & (scores > floor))
        if sigma:
            weights = weights * np.exp(-((1 - iou) ** 2) / sigma)
        if weights.sum():
            voted[i] = weights @ boxes / weights.sum()
    return voted


def scene(seed, count, dtype=np.float64, classes=3):
    """Clustered boxes. The seed also picks an awkward trait: ties, whole pixels, giants, copies, no area."""
    rng = np.random.default_rng(seed)
    objects = max(1, count // rng.integers(1, 30))
    sizes = np.exp(rng.uniform(2, 5, (objects, 2)))
    centres = rng.uniform(-50, 60 * objects**0.5, (objects, 2))
    owner = rng.integers(0, objects, count)
    size = sizes[owner] * rng.uniform(0.8, 1.25, (count, 2))
    centre = centres[owner] + rng.normal(0, 0.06, (count, 2)) * size
    boxes, scores = np.hstack([centre - size / 2, centre + size / 2]), rng.uniform(0.01, 1, count)
    few = rng.integers(0, max(count, 1), count // 20 + 1)[:count]
    match seed % 6:
        case 1:
            boxes, scores = boxes.round(), scores.round(1) + 0.01
        case 2:
            boxes[few] += [-3000, -3000, 3000, 3000]
        case 3:
            boxes[few[:1]] += 1e6
            boxes[few[1:], 2] = boxes[few[1:], 0]
        case 4:
            boxes = boxes[owner // 2]
    return boxes.astype(dtype), scores.clip(0, 1).astype(dtype), rng.integers(0, classes, count)


def evidence(box, score, raw, label, boxes, scores, classes):
    """The inputs of rescoring for one detection, in the order of `EVIDENCE`."""

    def most(values):
        return values.max(initial=0)

    def spread(weights):
        return 1.02 - (weights @ iou + 1e-6) / (weights.sum() + 1e-6)

    iou, area, own = overlaps(box, boxes), (box[2:] - box[:2]).prod(), scores * (classes == label)
    shared = (np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])).clip(0).prod(1)
    of_mine, of_theirs = shared / area, shared / (boxes[:, 2:] - boxes[:, :2]).prod(1)
    others, stronger = own * (scores != raw), own * (scores > raw)
    logged = [score / (1 - score), raw / (1 - raw), area + 1, most(own) + 0.01, own.sum() + 0.01, scores.sum() + 0.1]
    logged += [most((scores - own)[iou > 0.7]) + 0.01, (own[iou > 0.5].sum() + 1e-3) / (scores[iou > 0.5].sum() + 1e-3)]
    logged += [
        1 + others[iou > 0.5].sum() / raw,
        1 + others[iou > 0.85].sum() / raw,
        most((others * iou)[iou > 0.5]) + 0.01,
    ]
    logged += [spread(own * (iou > 0.3)), spread(own * (iou > 0.6))]
    logged += [most(own[(share > 0.8) & (iou < 0.5)]) + 0.01 for share in (of_theirs, of_mine)]
    return [
        *np.log(logged),
        most(stronger * of_mine),
        most(stronger * of_theirs),
        most(iou[stronger > 0]),
        most(stronger * iou),
    ]
