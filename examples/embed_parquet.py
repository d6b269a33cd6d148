"""Embeds the rows of a Parquet data set on Ray Data, with a saved function or an ONNX model.

Each of the model's inputs is read from the column of its name, without the tokens that a column
"attention_mask" hides. The result has the other columns, and "embedding". It runs on the cluster
that RAY_ADDRESS names, or else on this machine.
"""

import argparse
import json

import pyarrow as pa

import jagged

MASK = "attention_mask"
INTEGERS = {"i32": jagged.DType.int32, "i64": jagged.DType.int64}


def integer_inputs(path: str) -> dict[str, jagged.DType]:
    """A saved function takes only its examples' dtypes, and Spark's array<int> is int32."""
    graph = json.loads(jagged.load_safetensors(path).metadata()["jagged.function.graph"])
    types = {entry["name"]: entry["type"].split()[0] for entry in graph["inputs"]}
    return {name: INTEGERS[dtype] for name, dtype in types.items() if dtype in INTEGERS}


class Embed:
    """Loads the model once, and then maps Arrow tables or record batches."""

    def __init__(self, model: str) -> None:
        self.is_onnx = model.endswith(".onnx")
        self.function = jagged.load_onnx(model) if self.is_onnx else jagged.load_function(model)
        self.dtypes = {} if self.is_onnx else integer_inputs(model)

    def __call__(self, batch: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
        if "embedding" in batch.column_names:
            raise ValueError('the data has a column "embedding" already; drop or rename it')
        names = [name for name in batch.column_names if name in (*self.function.inputs, MASK)]
        inputs = {
            name: jagged.from_arrow(batch[name], dtype=self.dtypes.get(name)) for name in names
        }
        if MASK in inputs:
            is_real = inputs[MASK] != 0
            for name, x in inputs.items():
                if isinstance(x, jagged.JaggedTensor):
                    inputs[name] = x[is_real]
            is_applied = isinstance(is_real, jagged.JaggedTensor)
            if MASK not in self.function.inputs and not is_applied:
                raise ValueError(f"the model takes no {MASK}, so its column must be a plain list")
            if (self.is_onnx and is_applied) or MASK not in self.function.inputs:
                del inputs[MASK]
        embeddings = self.function(**inputs)[self.function.outputs[0]]
        if isinstance(embeddings, jagged.JaggedTensor):
            # The mean of no tokens is NaN.
            is_empty = embeddings.lengths().reshape([-1] + [1] * (embeddings.ndim - 2)) == 0
            embeddings = embeddings.mean(1).masked_fill(is_empty, 0)
        others = [name for name in batch.column_names if name not in names]
        return batch.select(others).append_column("embedding", pa.array(embeddings))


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
