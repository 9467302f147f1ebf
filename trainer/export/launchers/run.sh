#!/bin/sh
# Sets up what the bundle needs, and classifies a folder. GUIDE.txt says more.
set -e
here=$(cd "$(dirname "$0")" && pwd)
if [ ! -e "$here/.venv/installed" ]; then
    for python in python3 python3.14 python3.13 python3.12 python3.11 ""; do
        [ -n "$python" ] || { echo "This needs Python 3.11 to 3.14, from python.org." >&2; exit 2; }
        "$python" -c 'import sys; sys.exit(sys.version_info[1] not in range(11, 15))' 2>/dev/null && break
    done
    echo "Setting up. This needs the internet, and is done once."
    "$python" -m venv "$here/.venv"
    "$here/.venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$here/requirements.txt"
    touch "$here/.venv/installed"
fi
if [ $# = 0 ]; then
    printf "Folder of images: "
    read -r folder
    set -- "$folder"
fi
[ $# = 1 ] && set -- "$1" --out "$(basename "$1")-answers.csv"
exec "$here/.venv/bin/python" "$here/run.py" "$@"
