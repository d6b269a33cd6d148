"""Runs the Spark code of the page on clusters, on a local session, for `make check-spark`."""

import contextlib
import os
import re
import sys
import tempfile
from pathlib import Path

from pyspark.sql import SparkSession

import corpus

PAGE = Path(__file__).resolve().parents[2] / "docs/reference/cluster.md"

os.environ.update(
    SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost", PYSPARK_PYTHON=sys.executable
)
blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
(code,) = (block for block in blocks if "pyspark" in block)

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    corpus.write(Path(folder))
    with SparkSession.builder.master("local[2]").config("spark.ui.enabled", False).getOrCreate():
        exec(code, {"__name__": "__main__"})
    corpus.check(Path(folder))
print("Spark gave every row once, with the same bits as one process")
