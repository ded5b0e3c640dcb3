"""The demo learns, on data that went through the pool, and the pool changes nothing."""

import re
import sys

import pytest


def scores(output):
    return re.findall(r"^step .*$", output, re.MULTILINE)


def losses(output):
    return [float(loss) for loss in re.findall(r"^step .* loss (\S+)", output, re.MULTILINE)]


@pytest.fixture
def train(root):
    return [sys.executable, root / "scripts/demo/train.py"]


def test_training_through_the_pool_gives_the_hosts_results(run, preloaded, report, train, tmp_path):
    on_host = run(*train, "--host").stdout
    assert losses(on_host)[-1] < 0.6 * losses(on_host)[0]

    trace = tmp_path / "demo.trace"
    pooled = preloaded(*train, simulator=True, trace=trace)
    assert (pooled.stdout, pooled.stderr) == (on_host, "")

    device = report(trace)["device"]
    assert device["allocations"] == 1000 + 1
    assert device["live_bytes"] == 0


def test_the_demo_says_where_it_ran_and_ends_with_the_report(run, gpupool, root, build, tmp_path):
    for name in "libgpupool.so", "gpupool", "sim":
        (tmp_path / name).symlink_to(build / name)
    demo = [root / "scripts/demo/run.sh", tmp_path, sys.executable]

    output = run(*demo, env={"CUDA_VISIBLE_DEVICES": ""}).stdout
    assert output.startswith("No GPU found: using the simulated driver")
    assert len(scores(output)) == 6
    assert output.endswith(gpupool("report", tmp_path / "demo.trace").stdout)

    output = run(*demo, simulator=True).stdout
    assert output.startswith("Using the driver's device 0: ")
    assert "LD_LIBRARY_PATH" not in output
