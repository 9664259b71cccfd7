#!/bin/bash
# bilby_pipe --submit on simulated noise (no data look-up), with its default file transfer. A one-parameter prior keeps it short.
# Then request-cpus = 2; a failing node (held for its missing output, as on HTCondor); condor_rm of the DAG.
set -uo pipefail
cd "$(mktemp -d)"; echo "in $PWD"; export HOME=$PWD
cat > base.ini <<'I'
accounting = test.dev.o4
detectors = [H1]
duration = 1
sampling-frequency = 256
trigger-time = 0
gaussian-noise = True
n-simulation = 1
generation-seed = 1
osg = False
request-memory = 1
request-memory-generation = 1
request-disk = 0.1
waveform-approximant = IMRPhenomD
distance-marginalization = False
phase-marginalization = False
time-marginalization = False
plot-data = False
plot-trace = False
prior-dict = {mass_1: 30, mass_2: 30, a_1: 0, a_2: 0, tilt_1: 0, tilt_2: 0, phi_12: 0, phi_jl: 0, luminosity_distance: Uniform(minimum=4000, maximum=5000), dec: 0, ra: 0, theta_jn: 0, psi: 0, phase: 0, geocent_time: 0}
default-prior = PriorDict
conversion-function = noconvert
generation-function = noconvert
enforce-signal-duration = False
sampler = dynesty
sampler-kwargs = {nlive: 20, dlogz: 5, sample: unif, check_point_plot: False}
I
rc=0; check() { if eval "$2"; then echo "ok   $1"; else echo "FAIL $1"; rc=1; fi; }
go() { n=$1; shift; { cat base.ini; printf '%s\n' "label = $n" "outdir = $n" "$@"; } > $n.ini; bilby_pipe $n.ini --submit > $n.log 2>&1; }
finish() { condor_wait -wait 600 $1/submit/dag_$1.submit.dagman.log > /dev/null; }
held() { for _ in $(seq 300); do grep -qs "Job was held" bad/submit/*.nodes.log && return; sleep 1; done; false; }
check success 'go good && finish good && grep -q "return value 0" good/submit/*.dagman.log && ls good/result/*_result.*'
check "two cpus" 'go two "request-cpus = 2" && finish two && grep -q "return value 0" two/submit/*.dagman.log'
check failure 'go bad "waveform-arguments-dict = {PhenomXHMReleaseVersion: oops}" "injection = True" "injection-waveform-approximant = NoSuchModel" && held'
check cancel 'go cut && condor_rm $(grep -m1 -oP "^000 \(0*\K\d+" cut/submit/*.dagman.log) && finish cut && grep -q aborted cut/submit/*.dagman.log'
condor_rm -constraint "Iwd == \"$PWD\"" >/dev/null 2>&1
exit $rc
