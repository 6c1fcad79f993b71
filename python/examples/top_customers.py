"""The three best customers of each country: `top_customers.py ORDERS CUSTOMERS OUTPUT`."""

import sys

import mr

spend = mr.read_csv(sys.argv[1], types={"amount": int}).group_by("customer").agg(total=mr.sum("amount"))
spend.join(mr.read_csv(sys.argv[2]), on="customer").group_by("country").top(3, by="total").write_csv(
    sys.argv[3]
)
