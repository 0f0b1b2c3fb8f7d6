ENV := $(CURDIR)/.conda
BIN := $(ENV)/bin
STAMP := .conda/.installed
# conda and its relatives are often shell functions, which make cannot see; they export these variables.
CONDA ?= $(firstword $(shell command -v micromamba || command -v mamba || command -v conda) $(MAMBA_EXE) $(CONDA_EXE))
export PYTHONNOUSERSITE := 1

.PHONY: env predict demo outpainting-demo test soak lint
env: $(STAMP)

# The script reads PHOTOS from its environment, so that neither make nor a shell expands a file's name.
override PHOTOS := $(value PHOTOS)
export PHOTOS
predict: env
	"$(BIN)/python" tools/first_graphs.py

demo: env
	"$(BIN)/psg-blip" demo

outpainting-demo: env
	"$(BIN)/psg-blip" demo --outpainting

test: env
	"$(BIN)/python" -m pytest -n 2 --dist worksteal

soak: env
	"$(BIN)/python" -m pytest -m soak -rP

lint: env
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache

.conda/.created: environment.yml
	@test -n "$(CONDA)" || { \
	  echo "psg-blip needs micromamba, mamba or conda to install detectron2, and none is on PATH."; \
	  echo "Get micromamba (one file, no root): https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"; \
	  exit 1; }
	rm -rf "$(ENV)"
	"$(CONDA)" env create --yes --prefix "$(ENV)" --file environment.yml
	touch $@

$(STAMP): .conda/.created pyproject.toml setup.py
	"$(BIN)/python" -m pip install --quiet --editable ".[dev]"
	@# For a test of the export. It asks for NumPy 1, but runs on NumPy 2.
	"$(BIN)/python" -m pip install --quiet --no-deps sgbench==1.0.0
	touch $@
