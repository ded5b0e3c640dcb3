"""Hatchling's build hook: a wheel holds what `make install` stages, beside the Python module.

pip unpacks those files under the environment's prefix. So the command is the native program, and
finds its library in ../lib as after any other install.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

OLDEST_GLIBC = 28

# Settings of an outer make, or of the user's own installs, that must not steer this one.
NOT_INHERITED = ("MAKEFLAGS", "MAKELEVEL", "MFLAGS", "LIBDIR")


def fetched_headers() -> list[str]:
    """The setting for make that names NVIDIA's wheels, unless pip was told not to fetch them."""
    folders = (Path(entry, "nvidia/cu13/include") for entry in sys.path)
    needed = ("cuda.h", "crt/host_defines.h")
    whole = [folder for folder in folders if all((folder / name).exists() for name in needed)]
    return [f"CUDA_INCLUDE={folder}" for folder in whole[:1]]


def remove_links(lib: Path) -> None:
    """A wheel can't hold links, and a process must not load two copies of a library. So each keeps
    the one name that it is loaded by, and the linker gets a script."""
    preloaded, api = lib / "libgpupool.so", lib / "libgpupool-api.so"
    soname = api.readlink()
    moves = {preloaded.resolve(): preloaded, api.resolve(): lib / soname}
    for link in [path for path in lib.iterdir() if path.is_symlink()]:
        link.unlink()
    for file, name in moves.items():
        file.rename(name)
    api.write_text(f"/* GNU ld script */\nINPUT({soname})\n")


def make_relocatable(description: Path) -> None:
    description.write_text(description.read_text().replace("=\n", "=${pcfiledir}/../..\n", 1))


def platform_tag(files: list[Path]) -> str:
    """The binaries need only glibc, so the newest symbol version in them says where they run."""
    contents = b"".join(file.read_bytes() for file in files)
    minors = [int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", contents)]
    if b"\0GLIBC_ABI_" in contents:  # a feature of the loader's, which names no version
        minors.append(int(platform.libc_ver()[1].split(".")[1]))
    return f"manylinux_2_{max(OLDEST_GLIBC, *minors)}_{platform.machine()}"


class StagedInstall(BuildHookInterface):
    def dependencies(self) -> list[str]:
        lines = Path(self.root, "scripts/requirements/cuda.txt").read_text().splitlines()
        return [line for line in lines if line and not line.startswith("#")]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        missing = [tool for tool in ("make", compiler()) if not shutil.which(tool)]
        if missing:
            sys.exit(f"gpupool is built from C, and needs {' and '.join(missing)}")

        self.scratch = tempfile.TemporaryDirectory(prefix="gpupool-wheel-")
        build, stage = Path(self.scratch.name, "build"), Path(self.scratch.name, "stage")
        variables = {k: v for k, v in os.environ.items() if k not in NOT_INHERITED}
        settings = [f"BUILD={build}", f"DESTDIR={stage}", "PREFIX=/", *fetched_headers()]
        subprocess.run(
            ["make", "--silent", f"--jobs={len(os.sched_getaffinity(0))}", "install", *settings],
            cwd=self.root,
            env={"CFLAGS": "-O2"} | variables,
            check=True,
        )
        remove_links(stage / "lib")
        make_relocatable(stage / "lib/pkgconfig/gpupool.pc")

        files = sorted(path for path in stage.rglob("*") if path.is_file())
        for file in files:
            if file.parent.name == "bin":
                build_data["shared_scripts"][str(file)] = file.name
            else:
                build_data["shared_data"][str(file)] = str(file.relative_to(stage))
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(files)}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()


def compiler() -> str:
    return (os.environ.get("CC") or "cc").split()[0]
