name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  suite:
    name: the whole suite, on Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.10", numpy: "numpy==1.26.4" }
          - { python: "3.14", numpy: "numpy>=2" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: echo "${{ matrix.numpy }}" > "$RUNNER_TEMP/numpy.txt"
      - run: PIP_CONSTRAINT="$RUNNER_TEMP/numpy.txt" make test
      - if: matrix.python == '3.10'  # or the tests of --arpa have been skipped
        run: .venv/bin/python -c "import kenlm"

  cuda:
    name: the GPU path on the emulator, on Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.14"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make test-cuda

  ports:
    name: the commands, on ${{ matrix.os }} ${{ matrix.brew }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: windows-latest }  # its image has MinGW
          - { os: macos-latest }
          - { os: macos-latest, brew: libomp }
          - { os: ubuntu-24.04-arm }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - if: matrix.brew
        run: brew install ${{ matrix.brew }}
      - run: python -m pip install -r requirements.txt pytest hypothesis
      - run: python -m pytest tests/ports -m port
