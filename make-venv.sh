#!/bin/sh
# Make .venv with Python 3.10 or 3.11, since Theano does not install on later ones.
set -u
suits='import sys, ensurepip; sys.exit(sys.version_info[:2] not in ((3, 10), (3, 11)))'

if [ -x .venv/bin/python ] && .venv/bin/python -c "$suits" 2>/dev/null; then
    exec .venv/bin/python -m venv .venv  # uv makes one with no pip
fi
for python in "${PYTHON:-python3}" python3.11 python3.10 \
    "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[01].*/bin/python; do
    if "$python" -c "$suits" 2>/dev/null; then
        exec "$python" -m venv .venv
    fi
done

uv=$(command -v uv)
if [ -z "$uv" ] && python3 -m pip install --quiet --target build/uv uv; then
    uv=build/uv/bin/uv
fi
if [ -n "$uv" ] && "$uv" venv --seed --python 3.11 .venv; then
    exit 0
fi
echo "Theano needs Python 3.10 or 3.11. Install one, or uv, or name one: make PYTHON=..." >&2
exit 1
