# /// script
# dependencies = ["mr-mapreduce", "numpy"]
# ///
"""Labels each file with a model that every worker loads once: `inference.py IMAGES WEIGHTS.npy OUTPUT`."""

import os
import sys

import numpy as np

import mr

images, weights, output = sys.argv[1:]


class Classify:
    def __init__(self):
        self.weights = np.load(weights)
        mr.counter("models loaded").add(1)

    def __call__(self, batch):
        pixels = np.stack([np.frombuffer(image, np.uint8) for image, _ in batch])
        return {
            "file": [os.path.basename(path) for _, path in batch],
            "label": (pixels @ self.weights).argmax(axis=1),
        }


mr.configure(files=[weights])
print(
    mr.read_bytes(images, include_path=True).map_batches(Classify, batch_size=64).write_csv(output).counters
)
