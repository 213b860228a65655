PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NBVAL := --nbval --nbval-current-env
WORKERS ?= 2
# In the order of collection the short notebooks come last, so the workers end together.
PYTEST := $(BIN)/pytest $(NBVAL) -n $(WORKERS) --dist loadscope --no-loadscope-reorder
COLAB_NOTEBOOKS ?= notebooks
OLD_TORCH ?= 2.6.0
TORCH_TESTS ?= tests/engine tests/install/check_torch.py
RATTLER := py-rattler~=0.30.0
LAB := $(VENV)/lab
OLD := $(VENV)/torch-$(OLD_TORCH)
NEWEST := $(VENV)/torch-newest

# Other releases of a package go in a folder of their own, which comes before the environment's.
install-in = $(BIN)/python -m pip install --quiet --upgrade --target $(VENV)/$(1)/site-packages
using = PYTHONPATH=$(abspath $(VENV)/$(1)/site-packages)
# Another torch gets a whole environment. uv downloads its many large files side by side.
install-tests-in = $(BIN)/uv pip install --quiet --python $(1)/bin/python -e . \
	gymnasium hypothesis matplotlib nbval pytest pytest-xdist torchviz
test-in = $(1)/bin/python -m pytest $(NBVAL) -n $(WORKERS) --dist worksteal $(TORCH_TESTS)

.PHONY: lab site publish-site test test-fast test-site lint record test-install test-real
.PHONY: test-colab test-old-torch test-newest-torch test-windows test-notebook test-firefox

lab: $(LAB)/.ready
	$(LAB)/bin/gradblame lab my-course

# REPOSITORY=https://github.com/OWNER/NAME adds the links to Colab.
site: $(VENV)/.test
	$(BIN)/python -m website --repository "$(REPOSITORY)"

publish-site: site
	$(BIN)/ghp-import --no-jekyll --no-history --push --force site

test-site: site
	$(BIN)/pytest -n $(WORKERS) --dist worksteal tests/site/check_*.py

test: $(VENV)/.test
	$(PYTEST)

test-fast: $(VENV)/.test
	$(BIN)/pytest tests/unit

lint: $(VENV)/.test node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

record: $(VENV)/.test
	$(BIN)/python scripts/record.py

test-install: $(VENV)/.test
	$(BIN)/pytest tests/install/check_install.py

test-real: $(VENV)/.real
	$(BIN)/pytest tests/real_code/check_*.py

test-colab: $(VENV)/.colab
	$(call using,colab) $(PYTEST) tests/install/check_colab.py tests/source/test_run.py \
		tests/entry_points/test_magics.py tests/entry_points/test_kernel_history.py \
		tests/entry_points/test_one_step.py::test_a_timed_cell_takes_a_fix \
		tests/entry_points/test_one_step.py::test_a_mended_error_is_not_the_present_one \
		$(COLAB_NOTEBOOKS)

test-old-torch: $(OLD)/.ready
	$(call test-in,$(OLD))

# Each run looks for a newer release. The lower bound fails it where an index offers only old ones.
test-newest-torch: | $(VENV)/.installers
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(NEWEST)
	$(call install-tests-in,$(NEWEST)) --upgrade-package torch "torch>=2.16"
	$(call test-in,$(NEWEST))

test-windows: $(VENV)/.windows
	$(BIN)/python scripts/wine.py run $(VENV)/windows -m pytest $(NBVAL) @tests/windows/tests.txt

test-notebook: $(VENV)/.notebook
	scripts/need.sh chromium chromium fonts-dejavu-core
	$(BIN)/pytest tests/widget/check_front_ends.py::test_notebook

test-firefox: $(VENV)/.firefox
	command -v firefox || scripts/need.sh firefox-esr firefox-esr fonts-dejavu-core
	$(call using,firefox) $(BIN)/pytest tests/widget/check_front_ends.py::test_firefox

# Only the lint of the JavaScript needs Node.
node_modules/.package-lock.json: package-lock.json
	npm ci --no-audit --no-fund

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The course's stored outputs come from this torch, so a learner sees the same messages.
# conda-forge has its CPU build, which PyPI lacks for Linux, and a Python that it runs on.
$(LAB)/.ready: pyproject.toml | $(BIN)/python
	@echo "The first start downloads about 500 MB: Python, the CPU build of torch, and JupyterLab."
	$(BIN)/python -m pip install $(RATTLER)
	@$(BIN)/python scripts/conda_forge.py $(LAB) python=3.11 pip pytorch-cpu=2.13.0 || { \
		echo "So torch comes from PyPI. On Linux that is its CUDA build: about 3 GB."; \
		$(PYTHON) -m venv --clear $(LAB); }
	$(LAB)/bin/python -m pip install -e ".[lab]" torch==2.13.0
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[test,lint]"
	touch $@

$(VENV)/.real: $(VENV)/.test
	$(BIN)/python -m pip install --quiet -e ".[test,real]"
	touch $@

$(VENV)/.colab: $(VENV)/.test tests/install/colab.txt
	$(call install-in,colab) --no-deps -r tests/install/colab.txt
	touch $@

$(VENV)/.installers: | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(RATTLER) uv
	touch $@

# PyPI has no CPU build for Linux, and a CPU build lacks functions that a CUDA build has.
$(OLD)/.ready: pyproject.toml | $(VENV)/.installers
	$(BIN)/python scripts/conda_forge.py $(OLD) python=3.11 pytorch-cpu=$(OLD_TORCH)
	$(call install-tests-in,$(OLD)) torch==$(OLD_TORCH)
	touch $@

$(VENV)/.windows: $(VENV)/.test scripts/wine.py | $(VENV)/.installers
	scripts/need.sh wine wine wine64
	$(BIN)/python scripts/wine.py install $(VENV)/windows
	touch $@

$(VENV)/.notebook: $(VENV)/.test
	$(BIN)/python -m pip install --quiet "notebook>=7"
	touch $@

# Later releases of Playwright send a command that Firefox 153 ESR lacks.
$(VENV)/.firefox: $(VENV)/.test
	$(call install-in,firefox) playwright==1.64.1
	touch $@
