"""Real clients of the driver, unmodified, under the library on the simulator."""

import json
import sys

import pytest


@pytest.mark.parametrize("per_thread", [0, 1])
def test_cuda_bindings_is_pooled_and_each_call_is_traced_on_its_stream(
    preloaded, dump, root, tmp_path, per_thread
):
    trace = tmp_path / "bindings.trace"
    process = preloaded(
        sys.executable,
        root / "tests/apps/bindings_client.py",
        simulator=True,
        trace=trace,
        env={"CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM": per_thread, "GPUSIM_VERBOSE": 1},
    )
    result = json.loads(process.stdout)
    assert process.stderr == ""
    assert len(result["blocks"]) == 200
    assert result["from_driver"] <= 5

    streams = {name: ("created", hex(handle)) for name, handle in result["handles"].items()}
    streams["default"] = ("per-thread", "0x2") if per_thread else ("legacy", "0x1")
    streams["none"] = ("none", "")
    expected = [
        (event, hex(block["address"]), str(block["size"]), *streams[block["stream"]], "pooled")
        for block in result["blocks"]
        for event in ("allocate", "free")
    ]
    columns = ("event", "address", "size", "stream_kind", "stream_handle", "source")
    assert expected == [
        tuple(row[column] for column in columns)
        for row in dump(trace)
        if row["memory"] == "device" and row["event"] in ("allocate", "free")
    ]
