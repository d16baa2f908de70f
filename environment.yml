# From this folder: conda env create -f environment.yml (or mamba, or micromamba).
name: mlxgp_pymc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.12,<3.14
  - pip
  # PyMC comes through pip with the package, because conda-forge's build can lag behind PyMC 6.
  - pip:
      - .
