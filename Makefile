PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# The window tests need an X server with OpenGL; Qt's offscreen platform has none.
ifeq ($(shell uname),Linux)
SCREEN := xvfb-run -a -s '-screen 0 1920x1080x24'
endif

# Passed through the environment, so that a name with spaces or quotes stays one argument.
export SLIDE

.PHONY: demo test check docs libraries

demo: $(INSTALLED)
	@resources/install-libraries.sh || true
	$(BIN)/tira demo $${SLIDE:+"$$SLIDE"}

# Two files at a time, on one thread each: the tests' small networks are slower on more.
# glibc is told to keep freed memory, which the next test would only ask for again.
test: export MALLOC_MMAP_THRESHOLD_ = 33554432
test: export MALLOC_TRIM_THRESHOLD_ = 268435456
test: $(INSTALLED) libraries
	OMP_NUM_THREADS=1 $(SCREEN) $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

check: $(INSTALLED) docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/npe2 validate --imports napari-tira

docs: $(INSTALLED)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

libraries:
	@resources/install-libraries.sh

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv || { resources/install-libraries.sh python3-venv && $(PYTHON) -m venv .venv; }
	$(BIN)/pip install --quiet -e '.[viewer,dev]'
	touch $@
