"""Polars' word count or sort: `polars_peer.py wordcount|sort INPUT OUTPUT`."""

# Only `bench/run` installs it.
# mypy: disable-error-code="import-not-found"

import sys

import polars as pl


def main() -> None:
    workload, source, output = sys.argv[1:]
    # No input holds the byte 1, so each line is one column. Nothing is inferred or quoted.
    rows = pl.scan_csv(
        source, has_header=False, separator="\x01", quote_char=None, schema={"text": pl.String}
    )
    if workload == "wordcount":
        rows = rows.select(pl.col("text").str.split(" ").explode()).group_by("text").len()
    rows.sort("text").sink_csv(
        output, include_header=False, separator="\t", quote_style="never", engine="streaming"
    )


if __name__ == "__main__":
    main()
