"""`make install` and `make uninstall`."""

import shlex

import pytest

# In a mount namespace of its own, so that nothing is really installed.
PRIVATE_SYSTEM = """
set -e
mkdir etc && cp -r /etc/ld.so.* etc/
for folder in /usr/local/lib /usr/local/bin /var/cache; do mount -t tmpfs none $folder; done
mount --bind etc /etc
"""


@pytest.fixture
def make_command(root, build):
    # Taking `all` as made keeps make from rebuilding what other tests are running.
    return ["make", "-s", "-C", root, f"BUILD={build}", "--assume-old=all"]


@pytest.fixture
def private_system(run):
    """Runs a script as root of a system whose /usr/local and loader cache are its own."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    probe = run(*unshare, "mount", "-t", "tmpfs", "none", "/usr/local/lib", status=None)
    if probe.returncode != 0:
        pytest.skip(f"no mount namespace can be made here: {probe.stderr.strip()}")
    return lambda script: run(*unshare, "sh", "-c", PRIVATE_SYSTEM + script)


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_the_bare_name_is_found_from_install_until_uninstall(private_system, make_command):
    make = shlex.join(map(str, make_command))
    process = private_system(f"""
        {make} install
        LD_PRELOAD=libgpupool.so grep -m1 libgpupool /proc/self/maps
        {make} uninstall
        LD_PRELOAD=libgpupool.so /bin/true
    """)
    _, advice, mapping, _ = process.stdout.splitlines()
    assert advice == "Use it with: LD_PRELOAD=libgpupool.so PROGRAM"
    assert mapping.endswith(" /usr/local/lib/libgpupool.so")
    assert process.stderr.count("cannot be preloaded") == 1


def test_an_unsearched_prefix_gets_advice_that_works(private_system, make_command, tmp_path):
    make = shlex.join(map(str, make_command))
    process = private_system(f"""
        {make} install PREFIX=$PWD/prefix >advice
        eval "$(grep -o 'export .*' advice)"
        LD_PRELOAD=libgpupool.so grep -m1 libgpupool /proc/self/maps
    """)
    assert "finds nothing, not this copy" in (tmp_path / "advice").read_text()
    assert process.stdout.endswith(f" {tmp_path}/prefix/lib/libgpupool.so\n")


def test_destdir_stages_the_files_and_uninstall_removes_them(run, make_command, tmp_path):
    stage = tmp_path / "a stage"
    run(*make_command, "install", f"DESTDIR={stage}", "PREFIX=/opt/pool")
    assert files_under(stage) == {"opt/pool/bin/gpupool", "opt/pool/lib/libgpupool.so"}

    run(*make_command, "uninstall", f"DESTDIR={stage}", "PREFIX=/opt/pool")
    assert files_under(stage) == set()


def test_the_installed_command_uses_the_installed_library(run, make_command, tmp_path):
    run(*make_command, "install", f"DESTDIR={tmp_path}", "PREFIX=/usr")
    maps = run(tmp_path / "usr/bin/gpupool", "run", "--", "cat", "/proc/self/maps").stdout
    assert f" {tmp_path}/usr/lib/libgpupool.so\n" in maps


def test_a_relative_prefix_is_refused(run, make_command, tmp_path):
    process = run(*make_command, "install", f"DESTDIR={tmp_path}/", "PREFIX=here", status=2)
    assert "PREFIX must be an absolute path" in process.stderr
    assert files_under(tmp_path) == set()
