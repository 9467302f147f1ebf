PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := transformers,export,detect,review,video,s3,dask,dev
NEWEST ?= .venv-newest
INSTALLED := $(VENV)/.installed
# On Linux, PyPI's torch brings gigabytes of CUDA, which is of no use without an NVIDIA driver.
ifeq ($(shell uname -s)$(shell command -v nvidia-smi),Linux)
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
endif

.PHONY: install demo test test-fast test-gpu test-newest lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "fieldtune needs Python 3.11 to 3.14: run make PYTHON=python3.13")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
ifneq ($(TORCH_INDEX),)
	$(BIN)/pip install --retries 1 --no-deps --index-url $(TORCH_INDEX) --constraint constraints.txt torch torchvision \
		|| echo "PyTorch's CPU build cannot be had, so the larger one with CUDA is installed."
endif
	$(BIN)/pip install --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/fieldtune run demo

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-fast: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m 'not slow'

test-gpu: $(INSTALLED)
	$(BIN)/pytest -m gpu

# The newest Python that fieldtune allows, with no version pinned. uv finds or fetches it.
test-newest:
	test -x $(NEWEST)/tools/bin/pip || $(PYTHON) -m venv $(NEWEST)/tools
	$(NEWEST)/tools/bin/pip install --quiet --upgrade uv
	$(NEWEST)/tools/bin/uv venv --allow-existing --python 3.14 $(NEWEST)/env
	$(NEWEST)/tools/bin/uv pip install --python $(NEWEST)/env --upgrade --editable '.[$(EXTRAS)]'
	$(NEWEST)/env/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy
