"""Sorts a CSV by a numeric column, with the largest first: `sort_by_price.py PRODUCTS OUTPUT`."""

import sys

import mr

mr.read_csv(sys.argv[1], types={"price": float}).sort("price", descending=True).write_csv(sys.argv[2])
