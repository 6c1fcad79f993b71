"""MapReduce for Python, on one machine or a cluster.

>>> lines = mr.from_items(["to be or", "not to be"])
>>> lines.flat_map(str.split).group_by().count().sort(lambda pair: -pair[1]).take(2)
[('be', 2), ('to', 2)]
"""

from mr._aggregates import Aggregate, count, max, mean, min, sum
from mr._counters import Counter, counter
from mr._dataset import Dataset, Grouped
from mr._outcomes import JobError, Result
from mr._reading import from_items, read_bytes, read_csv, read_json, read_parquet, read_text
from mr._settings import configure
from mr._version import VERSION as __version__

__all__ = [
    "Aggregate",
    "Counter",
    "Dataset",
    "Grouped",
    "JobError",
    "Result",
    "__version__",
    "configure",
    "count",
    "counter",
    "from_items",
    "max",
    "mean",
    "min",
    "read_bytes",
    "read_csv",
    "read_json",
    "read_parquet",
    "read_text",
    "sum",
]
