"""Spark's word count or sort: `spark_peer.py wordcount|sort INPUT OUTPUT CORES`."""

import os
import sys

from pyspark.sql import SparkSession, functions


def main() -> None:
    workload, source, output, cores = sys.argv[1:]
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.driver.memory": "6g",
        "spark.sql.shuffle.partitions": cores,
        "spark.ui.enabled": "false",
        "spark.local.dir": os.environ["TMPDIR"],
    }
    spark = SparkSession.builder.master(f"local[{cores}]").config(map=settings).getOrCreate()
    lines = spark.read.text(source)
    if workload == "wordcount":
        words = lines.select(functions.explode(functions.split("value", " ")).alias("word"))
        counts = words.groupBy("word").count().orderBy("word")
        counts.select(functions.concat_ws("\t", "word", "count")).write.text(output)
    else:
        lines.orderBy("value").write.text(output)
    spark.stop()


if __name__ == "__main__":
    main()
