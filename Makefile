PYTHON ?= python3
BIN := .venv/bin
# Two test processes, each with whole files, so that a file's tests share one pool.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile
# Tests start hundreds of processes, and each would compile Roost anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo lint docs surface bench bench-peers bench-smoke soak simulate fuzz chaos test test-pools test-install test-clients
.PHONY: test-gpus test-workflow-systems test-history test-guest test-upgrade
.PHONY: test-science test-clouds test-containers test-mpi test-users test-full-disk test-power test-failover test-deploy test-chaos test-slow test-web screenshot

setup: .venv/ready

.venv/ready: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@

.venv-clients/ready: pyproject.toml requirements-clients.txt
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/pip install --quiet -r requirements-clients.txt -e .
	touch $@

.venv-clouds/ready: pyproject.toml requirements-clouds.txt requirements-dev.txt
	$(PYTHON) -m venv .venv-clouds
	.venv-clouds/bin/pip install --quiet -c requirements-dev.txt -r requirements-clouds.txt -e '.[ec2,openstack]'
	touch $@

.venv-science/ready: pyproject.toml requirements-science.txt requirements-dev.txt
	$(PYTHON) -m venv .venv-science
	.venv-science/bin/pip install --quiet -c requirements-dev.txt -r requirements-science.txt -e .
	touch $@

demo: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" bash examples/demo/run.sh

# These start, kill and restart many pools of their own, which takes seconds each time.
OWN_POOLS := tests/executor tests/hosts tests/operations tests/parallel tests/sharing tests/simulator tests/worker \
	tests/pool/test_crashes.py tests/pool/test_supervisor.py tests/projections/test_projector.py \
	tests/workflows/test_crashes.py tests/apps/test_pool.py tests/apps/test_serving.py

test: setup
	$(PYTEST) $(addprefix --ignore=,$(OWN_POOLS))

test-pools: setup
	$(PYTEST) $(OWN_POOLS)

# Upgrades real pools of the first release, which it takes from git's history.
test-upgrade: setup
	$(PYTEST) tests/upgrade/pools

# Installs Roost elsewhere, from a wheel and from a git URL, and runs a job with each.
test-install: setup
	$(BIN)/pytest tests/install

# Types in the commands of each guide in docs/guides.
.PHONY: test-guides
test-guides: setup
	$(BIN)/pytest -n 2 tests/guides

# Runs dask-jobqueue, Parsl, Snakemake and ezdag, unmodified, on a Roost pool.
test-clients: .venv-clients/ready
	.venv-clients/bin/pytest tests/clients

WORKFLOW_SYSTEMS := $(basename $(notdir $(wildcard tests/clients/workflow_systems/*.sh)))

# Their requirements conflict, so each has an environment of its own.
.venv-client-%/ready: tests/clients/workflow_systems/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $<
	touch $@

.venv-client-makeflow/ready:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --override-channels --channel conda-forge ndcctools=7.16.4
	touch $@

# Toil, Galaxy and five more. It needs root, to leave them no network but loopback.
test-workflow-systems: setup $(WORKFLOW_SYSTEMS:%=.venv-client-%/ready)
	unshare --net sh -c 'ip link set lo up && $(BIN)/pytest tests/clients/workflow_systems'

# pandas, Polars, Arrow, scikit-learn, and real notebooks.
test-science: .venv-science/ready
	.venv-science/bin/pytest tests/science

.venv-gpus/ready: pyproject.toml requirements-gpus.txt requirements-dev.txt
	$(PYTHON) -m venv .venv-gpus
	.venv-gpus/bin/pip install --quiet -c requirements-dev.txt -r requirements-gpus.txt pytest -e .
	touch $@

# examples/pytorch on this machine's NVIDIA GPUs.
test-gpus: .venv-gpus/ready
	.venv-gpus/bin/pytest -rs tests/gpus/real

# Each driver in a real pool. EC2 is moto's server, and OpenStack a server of the tests', both on loopback.
test-clouds: .venv-clouds/ready
	.venv-clouds/bin/pytest -n 2 tests/clouds/providers

# Inputs and outputs by URL, with moto's server as S3. It needs root. HTCONDOR_PLUGINS names a folder of real plug-ins.
.PHONY: test-urls
test-urls: .venv-clouds/ready
	.venv-clouds/bin/pytest tests/urls

.PHONY: setup-web
setup-web: .venv/web-ready

.venv/web-ready: requirements-web.txt .venv/ready
	$(BIN)/pip install --quiet -r $<
	touch $@

# The dashboard in Chromium, which must be on PATH.
test-web: setup-web
	$(BIN)/pytest tests/web/browser

# Rewrites docs/dashboard.png, in two minutes. It needs Chromium too.
screenshot: setup-web
	$(BIN)/python -m docs.screenshot

# Programs that are not Python packages come from conda-forge, each into a folder of its own.
.venv-%/conda-ready:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --override-channels --channel conda-forge $*
	touch $@

# Runs jobs in real Apptainer and Podman containers. It needs root, and Debian's podman, crun, catatonit and slirp4netns.
test-containers: setup .venv-apptainer/conda-ready
	PATH="$(CURDIR)/.venv-apptainer/bin:$$PATH" tests/containers/runtimes/apart.sh $(BIN)/pytest tests/containers/runtimes

.venv-guest/ready: tests/guest/build.sh requirements-dev.txt | setup
	tests/guest/build.sh $(@D)

# Boots Debian 13, with systemd, cgroup v2 and Docker. It needs root, and Debian's debootstrap and qemu-system-x86.
test-guest: .venv-guest/ready
	$(BIN)/pytest --exitfirst -v tests/guest

.venv-criu/ready: tests/criu/unpack_criu.py | setup
	$(BIN)/python $< $(@D)
	touch $@

# Process checkpoints with Debian 13's CRIU. They need root, zstd and a C compiler. CRIU_TESTS="-k NAME" picks some.
.PHONY: test-criu bench-criu
test-criu: setup .venv-criu/ready
	PATH="$(CURDIR)/.venv-criu/bin:$$PATH" $(BIN)/pytest tests/criu/real $(CRIU_TESTS)

bench-criu: setup .venv-criu/ready
	PATH="$(CURDIR)/.venv-criu/bin:$$PATH" $(BIN)/python -m benchmarks evictions $(BENCH)

# Runs examples/mpi with real Open MPI. It needs a C compiler.
test-mpi: setup .venv-openmpi/conda-ready
	PATH="$(CURDIR)/.venv-openmpi/bin:$$PATH" OMPI_CC=$(CC) $(BIN)/pytest tests/parallel/mpi

# These make namespaces, so they need root, and Debian's iproute2, libfaketime and systemd.
test-failover test-deploy test-chaos chaos test-losses: setup

# Three heads. -rP shows the times measured.
test-failover:
	$(BIN)/pytest -rP tests/failover

# Archiving, pruning and forgetting, on pools of their own.
test-history: setup
	$(BIN)/pytest -n 2 tests/history

test-deploy: .venv-docker-compose/conda-ready
	PATH="$(CURDIR)/.venv-docker-compose/bin:$$PATH" $(BIN)/pytest tests/deploy

.venv-image/ready: tests/image/base.sh
	$< $(@D)

# Builds the Dockerfile and runs compose.yaml, with no registry. It needs root, and Debian's debootstrap, podman,
# crun, catatonit, slirp4netns, netavark, aardvark-dns and iptables.
.PHONY: test-image
test-image: setup .venv-docker-compose/conda-ready .venv-image/ready
	PATH="$(CURDIR)/.venv-docker-compose/bin:$$PATH" $(BIN)/pytest --exitfirst -v tests/image

test-chaos:
	$(BIN)/pytest -s tests/chaos/test_chaos.py

chaos:
	CHAOS_JOBS=10000 $(BIN)/pytest -s tests/chaos/test_chaos.py

# Hosts that vanish, move, lag or have the wrong time. -rP shows the times measured.
.PHONY: test-losses
test-losses:
	$(BIN)/pytest -rP tests/chaos/test_losses.py

.PHONY: test-sites test-slurm

# Two pools that flock, laptops and joined machines, each in namespaces of its own. It needs root.
test-sites: setup
	$(BIN)/pytest tests/sites

# It needs root, and Debian's slurmctld, slurmd, slurm-client, munge, openssh-server and openssh-client.
test-slurm: setup
	$(BIN)/pytest tests/slurm

# A shared pool whose jobs run as other accounts, so it needs root.
test-users: setup
	$(BIN)/pytest tests/users

# Fills a small tmpfs, which needs root to mount.
test-full-disk: setup
	$(BIN)/pytest tests/operations/full_disk

# Cuts the power of ext4 on a loop device, which needs root to mount.
POWER_CUTS ?= 4
test-power: setup
	POWER_CUTS=$(POWER_CUTS) $(BIN)/pytest -s tests/power

SEEDS ?= 10000
simulate: setup
	$(BIN)/python -m tests.simulator --seeds $(SEEDS)

# Processor time for each parser.
FUZZ_SECONDS ?= 60
fuzz: setup
	$(BIN)/pip install --quiet -r requirements-fuzz.txt
	for parser in classad submit dag userlog; do $(BIN)/python -m tests.fuzz $$parser $(FUZZ_SECONDS) || exit; done

# What .ci/run has no time for. Run it before a release.
.PHONY: test-rest
test-rest:
	$(MAKE) test-history test-sites test-upgrade test-criu test-chaos test-losses test-clients test-science test-mpi demo bench-smoke
	$(MAKE) simulate SEEDS=200 fuzz FUZZ_SECONDS=5

test-slow: setup
	$(BIN)/pytest tests/slow

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes the pages that are made from the code; a test fails when they are out of date.
docs: setup
	$(BIN)/python docs/generate.py

# Adds what is new to the list of public names that must keep working.
surface: setup
	$(BIN)/python -m tests.docs.surface

# For example: make bench BENCH="throughput latency --peers Dask --json figures.json"
bench: setup
	$(BIN)/python -m benchmarks $(BENCH)

.venv-bench/ready: requirements-bench.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet -r requirements-bench.txt
	touch $@

# HyperQueue and Dask. docs/benchmarks.md says how to add HTCondor.
bench-peers: .venv-bench/ready

# Only whether each benchmark still runs and checks its work. Its figures mean nothing.
bench-smoke: setup
	$(BIN)/python -m benchmarks --scale 0.001 --peers

soak: setup
	$(BIN)/python -m benchmarks soak
