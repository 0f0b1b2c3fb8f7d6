ENV := $(CURDIR)/.conda
BIN := $(ENV)/bin
STAMP := .conda/.installed
# conda and its relatives are often shell functions, which make cannot see; they export these variables.
CONDA ?= $(firstword $(shell command -v micromamba || command -v mamba || command -v conda) $(MAMBA_EXE) $(CONDA_EXE))
export PYTHONNOUSERSITE := 1

# The environment is a CUDA build where there is a GPU, and CUDA=1 or CUDA=0 overrules that. A CUDA
# build stays one on a machine with no GPU, as a cluster's login node shares it with the others.
HAS_GPU := $(shell nvidia-smi --list-gpus 2>/dev/null | grep -m 1 '^GPU')
BUILT := $(if $(wildcard .conda/conda-meta/detectron2-*-cuda*.json),cuda,cpu)
BUILD := $(if $(HAS_GPU),cuda,$(BUILT))
ifeq ($(CUDA),1)
BUILD := cuda
else ifeq ($(CUDA),0)
BUILD := cpu
else ifeq ($(origin CUDA),command line)
$(error CUDA must be 1 or 0)
endif
# Without a driver to ask, conda must be told which CUDA to solve for.
ifeq ($(BUILD)$(HAS_GPU),cuda)
export CONDA_OVERRIDE_CUDA ?= 12.9
endif

.PHONY: env other-build predict demo outpainting-demo test soak lint
env: $(STAMP)
	@echo "The environment in .conda/ is a $(if $(filter cuda,$(BUILD)),CUDA,CPU) build."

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

.conda/.created: environment.yml $(if $(filter $(BUILT),$(BUILD)),,other-build)
	@test -n "$(CONDA)" || { \
	  echo "psg-blip needs micromamba, mamba or conda to install detectron2, and none is on PATH."; \
	  echo "Get micromamba (one file, no root): https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"; \
	  exit 1; }
	@# detectron2's CPU and CUDA builds rank alike, so one is named. PyTorch's build follows from it.
	@# The dry run comes first, so that an environment is not lost to a solve that fails.
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && \
	sed 's/detectron2 =0.6/&=$(BUILD)*/' environment.yml > "$$folder/environment.yml" && \
	if [ -d "$(ENV)" ]; then \
	  "$(CONDA)" env create --yes --quiet --dry-run --prefix "$$folder/trial" \
	    --file "$$folder/environment.yml" && rm -rf "$(ENV)"; \
	fi && \
	"$(CONDA)" env create --yes --prefix "$(ENV)" --file "$$folder/environment.yml"
	touch $@

$(STAMP): .conda/.created pyproject.toml setup.py
	"$(BIN)/python" -m pip install --quiet --editable ".[dev]"
	@# For a test of the export. It asks for NumPy 1, but runs on NumPy 2.
	"$(BIN)/python" -m pip install --quiet --no-deps sgbench==1.0.0
	@# Only its brush module is used, which needs NumPy alone. Its other needs clash with ours.
	"$(BIN)/python" -m pip install --quiet --no-deps label-studio-sdk==2.1.6
	touch $@
