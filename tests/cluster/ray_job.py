"""Runs the example on two Ray nodes on loopback, and kills the worker that gets the middle row.

test_cluster.py starts it in the corpus's folder, with the environment that keeps Ray local.
"""

import os
import signal
import time
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

import corpus
import embed_parquet

FOLDER = Path.cwd()
MIDDLE_ROW = corpus.ROWS // 2 - 1


class DyingEmbed(embed_parquet.Embed):
    """Leaves a file for each process that works, and for the one that is killed."""

    def __call__(self, batch):
        worker = f"{ray.get_runtime_context().get_node_id()}-{os.getpid()}"
        (FOLDER / f"{worker}.worked").touch()
        # Or the first actor could finish these tiny tasks before the other has any.
        while len(list(FOLDER.glob("*.worked"))) < 2:
            time.sleep(0.05)
        if MIDDLE_ROW in batch["id"].to_pylist() and not any(FOLDER.glob("*.killed")):
            (FOLDER / f"{worker}.killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(batch)


def main():
    cluster = Cluster()
    try:
        # Each node has room for one actor of two CPUs, and for one task that reads or writes.
        for _ in range(2):
            cluster.add_node(num_cpus=3, node_ip_address="127.0.0.1", include_dashboard=False)
        ray.init(address=cluster.address)
        embed_parquet.Embed = DyingEmbed
        paths = [str(FOLDER / name) for name in ("encoder.safetensors", "texts", "embedded")]
        # A task has several batches, so the killed task has finished some of its rows.
        embed_parquet.main([*paths, "--actors=2", "--cpus=2", "--batch-size=37"])
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main()
