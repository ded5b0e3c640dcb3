#!/bin/sh
# Usage: system-packages.sh PACKAGE...
#
# Installs those of the named Debian packages that are missing. Where it may not, it prints the one
# command that would, and fails. Several can run at once.
set -eu

# Goes by what a package provides where it can, so that a copy from anywhere else will do.
is_present() {
    case $1 in
    check) pkg-config --exists check ;;
    python3-venv) python3 -c 'import ensurepip, venv' ;;
    groff-base) command -v groff ;;
    clang* | ffmpeg | g++ | git | pkg-config | shellcheck | stress-ng) command -v "$1" ;;
    *) dpkg-query -W -f '${db:Status-Status}' "$1" | grep -x installed ;;
    esac >/dev/null 2>&1
}

find_missing() {
    missing=
    for package; do
        is_present "$package" || missing="$missing $package"
    done
    [ -n "$missing" ]
}

apt_get() {
    ${sudo:+"$sudo" -n} env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -o DPkg::Lock::Timeout=600 "$@" </dev/null >/dev/null
}

find_missing "$@" || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Missing packages. Install this system's equivalent of Debian's:$missing" >&2
    exit 1
elif [ "$(id -u)" = 0 ]; then
    sudo=
elif sudo -n apt-get --version >/dev/null 2>&1; then
    sudo=sudo
else
    echo "Missing packages. Run this, then make again:" >&2
    echo "    sudo apt-get update && sudo apt-get install$missing" >&2
    exit 1
fi

# apt-get update fails, rather than waits, while another is running.
exec 9<"$0"
flock 9
find_missing "$@" || exit 0

echo "Installing system packages:$missing"
# One broken source fails the update, though the packages may be in another.
apt_get update 9<&- || true
# shellcheck disable=SC2086 # one word for each package
apt_get install -y --no-install-recommends $missing 9<&-
