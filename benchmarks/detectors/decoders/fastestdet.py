import numpy as np
from scipy.special import expit

NMS_IOU = 0.45


def decode(outputs, height, width):
    _, fields, rows, columns = outputs[0].shape
    cells = outputs[0].reshape(fields, -1).T
    y, x = np.indices((rows, columns)).reshape(2, -1)
    centres = (np.column_stack([x, y]) + np.tanh(cells[:, 1:3])) / [columns, rows]
    halves = expit(cells[:, 3:5]) / 2
    boxes = np.hstack([centres - halves, centres + halves]) * [width, height, width, height]
    objectness, classes = np.maximum(cells[:, :1], 0), np.maximum(cells[:, 5:], 0)
    return boxes, objectness**0.6 * classes**0.4
