# ONNX Runtime has no build for a newer Python than .python-version names.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
# Many tests wait for sound or a broker, so there is one more process than there are cores.
PYTEST := $(BIN)/pytest --numprocesses $$(($$(getconf _NPROCESSORS_ONLN) + 1)) --dist loadfile

# The tests compare our backbones with these. Their own pins conflict with transformers 5.
REFERENCE_MODELS := panns-inference==0.1.1 msclap==1.3.4
TEST_PACKAGES := mosquitto mosquitto-clients gpsd pulseaudio pulseaudio-utils libasound2-plugins libportaudio2 \
	openssl git systemd strace time valgrind chromium firefox-esr influxdb \
	qemu-user-static libc6-arm64-cross libstdc++6-arm64-cross \
	python3-gi gir1.2-gst-rtsp-server-1.0 gstreamer1.0-plugins-base gstreamer1.0-plugins-good poppler-utils

.PHONY: demo fleet test check lint

demo: .venv/node-installed
	$(BIN)/geoat-edge replay examples/street.flac --map examples/town.osm --track examples/bus.gpx \
		--start 2027-01-02T08:15:30Z

fleet: .venv/hub-installed
	scripts/apt-install mosquitto
	$(BIN)/python examples/fleet.py

test: lint
	scripts/apt-install $(TEST_PACKAGES)
	$(PYTEST)

check: lint
	scripts/apt-install $(TEST_PACKAGES)
	$(PYTEST) -m 'not slow'

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) scripts/check_python.py
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/apt-install python3-venv
	$(PYTHON) -m venv .venv

.venv/node-installed: pyproject.toml | $(BIN)/pip
	$(PIP) --editable .
	touch $@

.venv/hub-installed: pyproject.toml | $(BIN)/pip
	$(PIP) --editable '.[hub]'
	touch $@

# PyTorch's default build brings gigabytes of CUDA libraries; for less, install its CPU build in .venv first.
.venv/dev-installed: pyproject.toml Makefile | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	$(PIP) --no-deps $(REFERENCE_MODELS)
	touch $@
