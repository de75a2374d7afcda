import numpy as np
from scipy.special import expit

NMS_IOU = 0.3
ANCHORS = {8: 2, 16: 6}  # in each cell, by the stride


def decode(outputs, height, width):
    logits, offsets = sorted((output[0] for output in outputs), key=lambda table: table.shape[1])
    anchors = []
    for stride, count in ANCHORS.items():
        rows, columns = np.indices((height // stride, width // stride)).reshape(2, -1)
        anchors.append(np.repeat(stride * (np.column_stack([columns, rows]) + 0.5), count, axis=0))
    centres, halves = np.vstack(anchors) + offsets[:, :2], offsets[:, 2:4] / 2
    return np.hstack([centres - halves, centres + halves]), expit(logits)
