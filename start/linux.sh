#!/bin/sh
# Sets fieldtune up with uv, which brings its own Python, and opens the app. All that it installs stays in .app/.
set -e
cd "$(dirname "$0")/.."
home=$PWD/.app
uv=$(command -v uv || echo "$home/uv/uv")

if ! cmp -s pyproject.toml "$home/installed"; then
    echo "Setting fieldtune up. This needs the internet and a few gigabytes, and is done once."
    if [ ! -x "$uv" ]; then
        installer=https://astral.sh/uv/install.sh
        { curl -LsSf $installer || wget -qO- $installer; } | UV_UNMANAGED_INSTALL="$home/uv" sh
        [ -x "$uv" ] || { echo "uv could not be fetched. Check the connection, and start this again." >&2; exit 2; }
    fi
    "$uv" venv --allow-existing --python '>=3.11,<3.15' "$home/python"
    # The first way picks the PyTorch that suits this computer's GPU, or the small one if it has none.
    "$uv" pip install --python "$home/python" --torch-backend auto --editable '.[app]' \
        || "$uv" pip install --python "$home/python" --editable '.[app]'
    cp pyproject.toml "$home/installed"
fi
cd "$OLDPWD"
exec "$home/python/bin/fieldtune" app "$@"
