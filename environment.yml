# The course from conda-forge. In this folder:
#   micromamba create -f environment.yml      (or: conda env create -f environment.yml)
#   micromamba run -n gradblame gradblame lab my-course
name: gradblame
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pytorch-cpu=2.13.0  # the notebooks' stored outputs come from this release
  - anywidget>=0.9
  - graphviz
  - ipywidgets>=8
  - jupyterlab>=4.2
  - libcst>=1.4
  - matplotlib-base
  - msgspec>=0.19
  - nbformat>=5.9
  - nbval>=0.11
  - numpy
  - psutil>=6
  - pytest>=8
  - python-graphviz>=0.20
  - pip
  - pip:
      - torchviz
      - --editable .
