import numpy as np
from scipy.special import softmax

BINS = 8  # over which each side's distance from the cell's centre is spread


def decode(outputs, height, width):
    tables = [output.reshape(-1, output.shape[-1]) for output in outputs]  # a row for each cell
    boxes, scores = [], []
    for stride in (8, 16, 32):
        rows, columns = np.indices((height // stride, width // stride)).reshape(2, -1)
        by_width = {table.shape[1]: table for table in tables if len(table) == len(rows)}
        bins = by_width.pop(4 * BINS).reshape(-1, 4, BINS)
        distances = softmax(bins, axis=2) @ np.arange(BINS)
        centres = np.column_stack([columns, rows]) + 0.5
        boxes.append(stride * np.hstack([centres - distances[:, :2], centres + distances[:, 2:]]))
        scores += by_width.values()
    return np.vstack(boxes), np.vstack(scores)
