"""Sums a column, and lists the few lines that it cannot use: `bad_records.py EVENTS OUTPUT`."""

import sys

import mr

events = mr.read_json(sys.argv[1]).map(lambda event: event | {"cents": int(event["cents"])})
for error in events.group_by("shop").agg(cents=mr.sum("cents")).write_json(sys.argv[2], max_errors=10).errors:
    print(f"line {error['line']}: {error['error']}")
