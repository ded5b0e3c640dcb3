"""All of `make check-gpu`'s comparison of frameworks that can run without a GPU."""

import re
import sys

import pytest

# Stands in for a framework, on the simulator.
JOB = """
import ctypes, json, os, sys, time
pooled = "LD_PRELOAD" in os.environ
digest, size = "same", 1 << 20
{twist}
driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
driver.cuInit(0)
driver.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0)
driver.cuCtxSetCurrent(handle)
driver.cuMemAlloc_v2(ctypes.byref(handle), size) if size else None
print(json.dumps(dict(digest=digest, seconds=2 - pooled)))
"""


@pytest.fixture
def compare(run, root, build):
    script = root / "tests/frameworks/check.py"
    return lambda *arguments, **options: run(sys.executable, script, build, *arguments, **options)


@pytest.mark.parametrize(
    ("twist", "outcome", "text"),
    [
        ("", "ok", r"2.00 -> 1.00 s; device 0 -> 0 MiB; host \d+ -> \d+ MiB; 1 device alloc"),
        ("digest = str(pooled)", "FAILED", "the results differ"),
        ("size = 0", "FAILED", "the library left no readable trace"),
        ("size = 0; held = bytes(64 << 20)", "FAILED", "the trace has no device.pooled_alloc"),
        ("assert not pooled, 'why'", "FAILED", "with the library, it exited with 1\n(.*\n)*.*why"),
        ("assert pooled", "FAILED", "without the library, it exited with 1"),
        ("sys.exit()", "FAILED", "without the library, it printed no result"),
        ("pooled and sys.exit(77)", "FAILED", "with the library, it exited with 77"),
        ("print('it is absent'); sys.exit(77)", "skipped", "it is absent"),
        ("time.sleep(600)", "FAILED", "without the library, it ran out of time"),
    ],
)
def test_each_outcome_is_told_apart(compare, tmp_path, twist, outcome, text):
    job = tmp_path / "job.py"
    job.write_text(JOB.format(twist=twist))
    flags = [
        "--workloads",
        job,
        "--only",
        "torch-async",
        "--seconds",
        1 if "sleep" in twist else 99,
    ]
    process = compare(*flags, simulator=True, status=int(outcome == "FAILED"))
    assert re.search(f"^{outcome} +torch-async +{text}", process.stdout, re.MULTILINE)


def test_the_jobs_give_the_same_results_on_the_cpu(compare):
    """test_cuda_clients.py runs the training job."""
    process = compare("--cpu", "--only", "torch-sharing", "cupy-async")
    assert process.stdout.endswith("2 passed, 0 failed, 0 skipped\n")


def test_a_framework_that_is_not_installed_is_named(run, root):
    script = root / "tests/frameworks/workloads.py"
    process = run(sys.executable, "-I", "-S", script, "jax_arrays", "gpu", status=77)
    assert process.stdout == "jax is not installed\n"


def test_check_gpu_does_not_take_the_simulator_for_a_gpu(run, root, build, tmp_path):
    (tmp_path / "tests").mkdir()
    linked = ["-Wl,--no-as-needed", build / "sim/libcuda.so.1", "-o", "tests/device"]
    run("cc", "-shared", *linked)
    script = root / "tests/preload/device/check-gpu.sh"
    process = run(script, tmp_path, "", sys.executable, simulator=True, status=1)
    assert "No NVIDIA driver was found" in process.stderr
