"""DuckDB's side of the workloads on CSV and Parquet: `duckdb_tables.py TASK INPUT OUTPUT`."""

import sys

import duckdb

TYPES = """{'id': 'BIGINT', 'day': 'DATE', 'shop': 'VARCHAR', 'product': 'VARCHAR', 'quantity': 'INTEGER',
            'cents': 'BIGINT', 'weight': 'DOUBLE', 'paid': 'TIMESTAMP', 'note': 'VARCHAR'}"""
CSV = f"read_csv($input, columns = {TYPES}, header = true, auto_detect = false)"
# About 100 bytes a row. One note in a hundred needs quotes, and holds a line break.
SALES = """
SELECT i AS id, DATE '2026-01-01' + (i // 30000)::INTEGER AS day, 'shop-' || hash(i, 1) % 5000 AS shop,
       'product-' || hash(i, 2) % 200000 AS product, 1 + hash(i, 3) % 9 AS quantity,
       hash(i, 4) % 100000 AS cents,
       (hash(i, 5) % 100000) / 1000 AS weight, TIMESTAMP '2026-01-01' + to_seconds(i * 3) AS paid,
       CASE WHEN i % 100 = 0 THEN 'ring, then "knock"' || chr(10) ELSE '' END || hex(hash(i, 6)) AS note
FROM range($input::BIGINT) AS numbers(i)"""
SUMMARY = "SELECT count(*), sum(hash(id, day, shop, product, quantity, cents, weight, paid, note)) FROM"
TASKS = {
    "generate": f"COPY ({SALES}) TO $output (FORMAT csv)",
    "convert": f"COPY (FROM {CSV}) TO $output (FORMAT parquet)",
    "sum": """COPY (SELECT shop, sum(cents) FROM read_parquet($input) GROUP BY shop ORDER BY shop)
              TO $output (FORMAT csv, HEADER false, DELIMITER '\t')""",
    "check": f"""SELECT CASE WHEN count(*) > 0 THEN error('the rows differ') END
                 FROM ({SUMMARY} {CSV} EXCEPT {SUMMARY} read_parquet($output))""",
}


def main() -> None:
    task, source, output = sys.argv[1:]
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute(TASKS[task], {"input": source, "output": output}).fetchall()


if __name__ == "__main__":
    main()
