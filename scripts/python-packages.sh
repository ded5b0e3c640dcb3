#!/bin/sh
# Usage: python-packages.sh VENV [SET]
#
# Makes the virtual environment VENV, and installs scripts/requirements/SET.txt into it. A step is
# marked as done only at its end, so an interrupted one is redone. Several can run at once.
set -eu

venv=$1
scripts=$(dirname "$0")

mkdir -p "$(dirname "$venv")"
exec 9>"$venv.lock"
flock 9

# An interrupted pip can leave a package half unpacked and yet take it for installed, so nothing
# of that environment is trusted. pip's cache saves downloading it again.
if [ ! -e "$venv/sound" ] || [ ! -x "$venv/bin/python" ]; then
    "$scripts/system-packages.sh" python3-venv 9>&-
    python3 -m venv --clear "$venv"
    touch "$venv/sound"
fi

[ $# -gt 1 ] || exit 0
wanted=$(cat "$scripts"/requirements/*.txt | cksum)
[ "$(cat "$venv/$2.installed" 2>/dev/null)" != "$wanted" ] || exit 0

echo "Installing $scripts/requirements/$2.txt into $venv"
rm "$venv/sound"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
    --requirement "$scripts/requirements/$2.txt"
echo "$wanted" >"$venv/$2.installed"
touch "$venv/sound"
