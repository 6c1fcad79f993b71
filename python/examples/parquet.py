"""Parquet in and out, with one more column and the others' types as they were: `parquet.py TRIPS OUTPUT`."""

import sys

import mr

trips = mr.read_parquet(sys.argv[1]).filter(lambda trip: trip["km"] > 0)
trips.map(lambda trip: trip | {"fare_per_km": float(trip["fare"]) / trip["km"]}).write_parquet(sys.argv[2])
