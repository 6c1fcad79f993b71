"""Records as bytes, for the shuffle and for the files between jobs."""

import binascii
import pickle
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import cloudpickle

# How every pickle starts, and no JSON.
MARK = 0x80


def dump_all(records: Sequence[Any]) -> list[bytes]:
    """Equal records give equal bytes, whichever of their parts are one object. Sizes, and so splits, depend
    on that."""
    pickles: list[bytes] = []
    pickler = pickle.Pickler(SimpleNamespace(write=pickles.append), 5)
    pickler.fast = True
    try:
        list(map(pickler.dump, records))
    except (pickle.PicklingError, AttributeError, ValueError, RecursionError):
        # A record holds itself, or a function or class that has no importable name.
        return (
            [cloudpickle.dumps(records[0])] if len(records) == 1 else [dump_all([one])[0] for one in records]
        )
    # A large record is written in several pieces.
    if len(pickles) == len(records):
        return pickles
    return [b"".join(pickles)] if len(records) == 1 else [dump_all([one])[0] for one in records]


def to_line(pickled: bytes) -> bytes:
    """A file between jobs has such a line for each list of records, so it is split as text is."""
    return binascii.b2a_base64(pickled)


def from_line(line: bytes) -> list[Any]:
    records: list[Any] = pickle.loads(binascii.a2b_base64(line))
    return records
