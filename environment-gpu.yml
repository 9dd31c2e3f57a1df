# make train-gpu reads this list, and picks cuda-version itself. To make it by hand, see docs/gpu.md.
name: lstm-theano-gpu
channels:
  - conda-forge
  - nodefaults
variables:
  PYTHONNOUSERSITE: "1"
dependencies:
  - python=3.10  # the last for which pygpu is built
  - pygpu=0.7.6
  - numpy=1.26.4
  - scipy=1.15
  - libblas[build=*openblas]
  # No newer than the driver, and no older than the GPU. 12.0 suits every driver for CUDA 12 or 13
  # and GPUs up to the H100 and H200. Blackwell cards need 12.8 or later.
  - cuda-version=12.0
  - cuda-nvrtc
  - libcublas
  - hypothesis
  - pytest
  - pip
  - pip:
      - -r requirements.txt
