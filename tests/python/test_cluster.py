"""examples/embed_parquet.py, in one process and on a Ray cluster."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import pyarrow as pa
import pytest

import corpus
import embed_parquet
import jagged


def test_an_onnx_model_maps_a_record_batch(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        lookup (int64[batch, length] input_ids) => (float[batch, length, 2] hidden)
        <float[3, 2] table = {0, 1, 2, 3, 4, 9}> { hidden = Gather(table, input_ids) }""")
    onnx.save(model, tmp_path / "model.onnx")
    ids = pa.array([[0, 2], [1]], pa.list_(pa.int32()))
    embed = embed_parquet.Embed(str(tmp_path / "model.onnx"))
    embedded = embed(pa.record_batch({"input_ids": ids, "url": ["a", "b"]}))
    assert embedded.to_pydict() == {"url": ["a", "b"], "embedding": [[2, 5], [2, 3]]}
    assert embedded["embedding"].type == pa.list_(pa.float32(), 2)


def save_onnx(folder):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        lookup (int64[batch, length] input_ids, int64[batch, length] attention_mask)
            => (float[batch, length, 1] hidden) <float[3, 1] table = {0, 4, 6}> {
            ids = Mul(input_ids, attention_mask)
            hidden = Gather(table, ids)
        }""")
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def save_function(folder, takes_mask=False):
    table, ids = jagged.tensor([[0.0], [4.0], [6.0]]), jagged.from_sequences([[1, 2], [1]])
    function = jagged.export_function(
        lambda input_ids, attention_mask=None: jagged.embedding(input_ids, table),
        *[ids] * (2 if takes_mask else 1),
    )
    function.save(folder / "model.safetensors")
    return folder / "model.safetensors"


@pytest.mark.parametrize("save", [save_onnx, save_function, lambda x: save_function(x, True)])
def test_padding_empty_rows_and_int32(save, tmp_path):
    embed = embed_parquet.Embed(str(save(tmp_path)))
    columns = {
        "input_ids": [[1, 2, 0, 0], [0, 2], [1], []],
        "attention_mask": [[1, 1, 0, 0], [0, 1], [0], []],
    }
    rows = pa.table({name: pa.array(x, pa.list_(pa.int32())) for name, x in columns.items()})
    for batch in (rows, rows.to_batches()[0]):
        assert embed(batch).column_names == ["embedding"]
        assert embed(batch)["embedding"].to_pylist() == [[5], [6], [0], [0]]
    assert len(embed(rows[:0])) == 0
    with pytest.raises(ValueError, match='a column "embedding" already'):
        embed(rows.append_column("embedding", pa.array([[9]] * 4)))


def test_a_mask_that_cannot_be_applied_is_an_error(tmp_path):
    columns = {"input_ids": [[1, 2]], "attention_mask": [[1, 0]]}
    rows = pa.table({name: pa.array(x, pa.list_(pa.int64(), 2)) for name, x in columns.items()})
    with pytest.raises(ValueError, match="takes no attention_mask"):
        embed_parquet.Embed(str(save_function(tmp_path)))(rows)


def test_every_row_arrives_once_with_the_same_bits_though_a_worker_is_killed(tmp_path):
    corpus.write(tmp_path)
    # Without this file in its home, Ray asks the clouds' metadata servers where it runs, even with
    # its usage stats off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    folders = [Path(module.__file__).parent for module in (corpus, embed_parquet)]
    # The paths of Ray's sockets would be too long under tmp_path.
    with tempfile.TemporaryDirectory() as sockets:
        environment = os.environ | {
            "HOME": str(tmp_path),
            "RAY_TMPDIR": sockets,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Or it would report that they are off.
            "RAY_USAGE_STATS_REPORT_URL": "",
            # On Linux too, this makes every process take 127.0.0.1 as its address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Starting workers is most of this test's time.
            "RAY_DATA_PARQUET_FOOTER_NUM_ACTORS": "1",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_enable_worker_prestart": "0",
            "PYTHONPATH": os.pathsep.join([*map(str, folders), os.environ.get("PYTHONPATH", "")]),
        }
        command = [sys.executable, folders[0] / "ray_job.py"]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=600)

    corpus.check(tmp_path)
    assert len(list(tmp_path.glob("*.killed"))) == 1
    assert len({path.stem.split("-")[0] for path in tmp_path.glob("*.worked")}) == 2
