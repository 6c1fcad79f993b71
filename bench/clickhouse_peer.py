"""ClickHouse's word count or sort: `clickhouse_peer.py wordcount|sort INPUT OUTPUT`."""

# Only `bench/run` installs it.
# mypy: disable-error-code="import-not-found, no-untyped-call"

import sys

import chdb

LINES = "file({input:String}, LineAsString)"
QUERIES = {
    "wordcount": f"""SELECT arrayJoin(splitByChar(' ', line)) AS word, count()
                     FROM {LINES} GROUP BY word ORDER BY word""",
    "sort": f"SELECT line FROM {LINES} ORDER BY line",
}


def main() -> None:
    workload, source, output = sys.argv[1:]
    # Its defaults are every core, and no spill below half of the memory. TSVRaw escapes nothing.
    query = f"{QUERIES[workload]} INTO OUTFILE '{output}' FORMAT TSVRaw"
    chdb.query(query, params={"input": source})


if __name__ == "__main__":
    main()
