#!/bin/sh
# Usage: old-glibc.sh /FOLDER/glibc-VERSION
#
# Fetches that glibc from conda-forge, and writes a `cc` there that builds against it. A program from
# that compiler runs on that loader and those libraries. A shared library is tied to neither, so it
# can be preloaded into the system's shell too.
set -eu

folder=$1
root=$folder/conda/x86_64-conda-linux-gnu/sysroot

if ! command -v micromamba >/dev/null; then
    echo "An older glibc comes from conda-forge: install micromamba" >&2
    exit 1
fi

# The system's libgcc_s, which ends threads, needs the system's glibc.
rm -rf "$folder"
micromamba create --quiet --yes --prefix "$folder/conda" --channel conda-forge \
    "sysroot_linux-64=${folder##*-}" libgcc >/dev/null

cat >"$folder/specs" <<END
*link:
+ %{!shared:-dynamic-linker $root/lib64/ld-linux-x86-64.so.2 --disable-new-dtags -rpath $root/lib64:$folder/conda/lib}
END
cat >"$folder/cc" <<END
#!/bin/sh
exec gcc --sysroot=$root -B$root/usr/lib64 -L$root/lib64 -specs=$folder/specs "\$@"
END
chmod +x "$folder/cc"
