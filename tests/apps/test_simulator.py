"""Real clients of the driver run on the simulator, unmodified. The library takes no part."""

import importlib.metadata
import json
import re
import sys

import pytest

FFMPEG = ["ffmpeg", "-v", "warning", "-f", "lavfi", "-i", "testsrc=duration=1"]


@pytest.fixture
def client(run, root):
    """Runs the client of a package, which checks every byte it reads back; returns its output."""

    def client(name, package, **env):
        try:
            importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            pytest.skip(f"{sys.executable} does not have {package}")
        script = root / "tests/apps" / f"{name}_client.py"
        process = run(sys.executable, script, simulator=True, env={"GPUSIM_VERBOSE": 1} | env)
        assert process.stderr == ""
        return process.stdout

    return client


@pytest.mark.parametrize("per_thread", [0, 1])
def test_cuda_bindings(client, per_thread):
    output = client(
        "bindings", "cuda-bindings", CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=per_thread
    )
    result = json.loads(output)
    assert result["from_driver"] == len(result["blocks"]) == 200


@pytest.mark.parametrize(("name", "package"), [("core", "cuda-core"), ("numba", "numba-cuda")])
def test_higher_level_clients_get_the_same_bytes_with_any_seed(client, name, package):
    first, second = (client(name, package, GPUSIM_SEED=seed) for seed in (1, 2))
    assert re.fullmatch(r"[0-9a-f]{64}\n", first)
    assert first == second


def test_ffmpeg_gets_its_frames_back(run):
    on_host = run(*FFMPEG, "-vf", "format=nv12", "-f", "md5", "-")
    through_device = run(
        *FFMPEG,
        *["-init_hw_device", "cuda=gpu", "-filter_hw_device", "gpu"],
        *["-vf", "format=nv12,hwupload,hwdownload,format=nv12", "-f", "md5", "-"],
        simulator=True,
        env={"GPUSIM_VERBOSE": 1},
    )
    assert on_host.stdout.startswith("MD5=")
    assert (through_device.stdout, through_device.stderr) == (on_host.stdout, "")


def test_every_variant_has_a_version_that_nvidias_headers_give_it(run, root, build):
    ask = ["make", "-s", "-C", root, f"BUILD={build}", "--eval=ask:; @echo $(CUDA_INCLUDE)", "ask"]
    headers = (root / run(*ask).stdout.strip()).glob("cuda*Typedefs.h")
    typedefs = "".join(header.read_text() for header in headers)
    symbols = run("nm", build / "sim/libcuda.so.1").stdout
    rows = set(re.findall(r" (cu[^\W_]+)\w*_since_(\d+)$", symbols, re.MULTILINE))
    assert ("cuMemAlloc", "3020") in rows
    assert rows - set(re.findall(r"PFN_(cu[^\W_]+)_v(\d+)", typedefs)) == set()
