# What the launchers beside this file share. Each runs Python with its own arguments on another
# system, which it first sets up in .venv-NAME.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
env="$root/.venv-$(basename "$0")"

# need COMMAND DEBIAN_PACKAGE...
need() {
    command -v "$1" >/dev/null && return
    shift
    if [ "$(id -u)" != 0 ]; then
        echo "error: first run: sudo apt-get install $*" >&2
        exit 1
    fi
    { apt-get update -qq && apt-get install -y -qq --no-install-recommends "$@"; } >&2
}

is_set_up() { [ "$env/.installed" -nt "$root/pyproject.toml" ]; }

# conda_packages PLATFORM PACKAGE...
conda_packages() {
    command -v micromamba >/dev/null || { echo "error: this needs micromamba." >&2 && exit 1; }
    rm -rf "$env"
    micromamba create -q -y -p "$env" --override-channels -c conda-forge --platform "$@" >&2
}

# pip_packages PLATFORM PYTHON_VERSION FOLDER [EXTRAS]: uv can install for another system, and pip
# cannot. Our wheel is built first, by pip. If uv built it, it would reuse this system's psutil, a
# requirement of the build, for the other system.
pip_packages() {
    "$root/.venv/bin/pip" install --quiet uv >&2
    "$root/.venv/bin/pip" wheel --quiet --no-deps --wheel-dir "$env/wheel" "$root" >&2
    "$root/.venv/bin/uv" pip install --quiet --python "$root/.venv/bin/python" \
        --python-platform "$1" --python-version "$2" --target "$3" \
        "$(echo "$env"/wheel/*.whl)${4:+[$4]}" pytest hypothesis >&2
}
