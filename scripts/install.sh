#!/bin/sh
# Usage: install.sh BUILD PREFIX DESTDIR
#        install.sh --remove PREFIX DESTDIR
#
# A preload that isn't found costs only a loader warning, and the program runs without the pool. So
# this ends by asking the loader what the bare name finds.
set -eu

build=$1 prefix=${2%/} destdir=$3
library=$prefix/lib/libgpupool.so
command=$prefix/bin/gpupool

refresh_loader_cache() {
    if [ -z "$destdir" ] && [ -w /etc/ld.so.cache ]; then
        PATH=$PATH:/sbin:/usr/sbin ldconfig -X
    fi
}

library_found_by_name() {
    env -u LD_LIBRARY_PATH LD_PRELOAD=libgpupool.so cat /proc/self/maps 2>/dev/null |
        sed -n 's|^[^/]*\(/.*/libgpupool\.so\)$|\1|p' | head -n 1
}

if [ "$build" = --remove ]; then
    rm -f "$destdir$library" "$destdir$command"
    refresh_loader_cache
    echo "Removed $destdir$library and $destdir$command"
    exit
fi

case $prefix/ in
/*) ;;
*)
    echo "PREFIX must be an absolute path, not $prefix" >&2
    exit 2
    ;;
esac

if ! install -D -m 644 "$build/libgpupool.so" "$destdir$library" ||
    ! install -D -m 755 "$build/gpupool" "$destdir$command"; then
    echo "Try: sudo make install, or: make install PREFIX=\$HOME/.local" >&2
    exit 1
fi
refresh_loader_cache
echo "Installed $destdir$library and $destdir$command"
[ -z "$destdir" ] || exit 0

found=$(library_found_by_name)
if [ "$found" = "$(readlink -f "$library")" ]; then
    echo "Use it with: LD_PRELOAD=libgpupool.so PROGRAM"
    exit
fi
cat <<END
LD_PRELOAD=libgpupool.so finds ${found:-nothing}, not this copy. Do one of these:
    give the whole path:     LD_PRELOAD=$library PROGRAM
    tell this shell:         export LD_LIBRARY_PATH=$prefix/lib\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}
    tell the whole system:   echo $prefix/lib | sudo tee /etc/ld.so.conf.d/gpupool.conf && sudo ldconfig
END
