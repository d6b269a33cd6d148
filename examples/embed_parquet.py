"""Embeds the rows of a Parquet data set on Ray Data, with a saved function or an ONNX model.

Each of the model's inputs is read from the column of its name. The result has the other columns,
and "embedding". It runs on the cluster that RAY_ADDRESS names, or else on this machine.
"""

import argparse

import pyarrow as pa

import jagged


class Embed:
    """Loads the model once, and then maps Arrow tables or record batches."""

    def __init__(self, model: str) -> None:
        load = jagged.load_onnx if model.endswith(".onnx") else jagged.load_function
        self.function = load(model)

    def __call__(self, batch: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
        names = [name for name in self.function.inputs if name in batch.column_names]
        outputs = self.function(**{name: jagged.from_arrow(batch[name]) for name in names})
        embeddings = outputs[self.function.outputs[0]]
        if isinstance(embeddings, jagged.JaggedTensor):
            embeddings = jagged.mean(embeddings, 1)
        return batch.drop_columns(names).append_column("embedding", pa.array(embeddings))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a file that every node has at this path")
    parser.add_argument("source", help="a Parquet file, or a folder of them")
    parser.add_argument("destination", help="a new folder")
    parser.add_argument("--actors", type=int, default=1)
    parser.add_argument("--cpus", type=int, default=1, help="for each actor")
    parser.add_argument("--batch-size", type=int, default=256, help="in rows")
    options = parser.parse_args(arguments)

    # Not at the top, so that Spark's workers can import Embed without Ray.
    import ray.data

    # A block is one task. Ray sizes blocks by their bytes, which would leave most actors idle.
    rows = ray.data.read_parquet(options.source)
    embedded = rows.repartition(target_num_rows_per_block=4 * options.batch_size).map_batches(
        Embed,
        fn_constructor_args=[options.model],
        batch_format="pyarrow",
        batch_size=options.batch_size,
        compute=ray.data.ActorPoolStrategy(size=options.actors),
        num_cpus=options.cpus,
    )
    # By default Ray appends, and a second run would give every row twice.
    embedded.write_parquet(
        options.destination, mode=ray.data.SaveMode.ERROR, min_rows_per_file=100_000
    )


if __name__ == "__main__":
    main()
