# /// script
# dependencies = ["mr-mapreduce", "numpy"]
# ///
"""Drops each document that is nearly an earlier one: `minhash.py DOCUMENTS WORK OUTPUT`.

Its first two stages are kept in WORK, so a run after a failure starts at the stage that failed.
"""

import sys
import zlib

import numpy as np

import mr

FACTORS, OFFSETS = np.random.default_rng(0).integers(1, 2**31, (2, 64, 1), dtype=np.uint64)


def bands(document):
    words = document["text"].split()
    shingles = np.array(
        [zlib.crc32(" ".join(words[at : at + 3]).encode()) for at in range(len(words) or 1)], np.uint64
    )
    signature = ((FACTORS * shingles + OFFSETS) % (2**31 - 1)).min(axis=1)
    return [
        {"band": (at, band.tobytes()), "id": document["id"]}
        for at, band in enumerate(signature.reshape(16, 4))
    ]


documents = mr.read_json(sys.argv[1])
signed = documents.flat_map(bands).checkpoint(f"{sys.argv[2]}/bands")
later = signed.group_by("band", order_by="id").flat_map(lambda band, alike: list(alike)[1:])
copies = later.distinct("id").checkpoint(f"{sys.argv[2]}/copies")
documents.join(copies, on="id", how="anti").write_json(sys.argv[3])
