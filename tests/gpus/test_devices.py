"""Finding and measuring GPUs, through the real bindings and a stand-in for the driver's library."""

import ctypes

import pynvml
import pytest

from roost.services.cloud import catalogue
from roost.services.model import settings
from roost.services.model.settings.clouds import CloudSettings
from roost.services.platform.gpu_usage import Monitor
from roost.services.runtime.offer import make_offer

A, B, C = (f"GPU-{start}-70bc-6494-6d62-1b77a9a7f29f" for start in ("6a96bd13", "6a9f0000", "c0ffee00"))
SLICE, OTHER_SLICE = (f"MIG-{start}-d1f2-d08c-b40e-0812b597ae69" for start in ("d9a47cfb", "e5000000"))
MACHINE = f"""
device {A} plain 0 40960 1000 25
device {B} plain 0 40960 3000 75
device {C} partitioned 0 40960 0 0
device {SLICE} mig 0 4864 200 0
device {OTHER_SLICE} mig 5 4864 0 0
"""


@pytest.fixture
def install(nvml_library, tmp_path, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(nvml_library))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setenv("STAND_IN_GPUS", str(tmp_path / "gpus"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return (tmp_path / "gpus").write_text


@pytest.fixture
def offer(tmp_path):
    return lambda **given: make_offer(settings.load(None, given), tmp_path, "here")


def ids(offer):
    return [gpu["Id"] for gpu in offer.gpus]


def test_gpus_and_mig_devices_are_offered_by_their_whole_uuids(install, offer):
    install(MACHINE)
    found = offer()
    assert ids(found) == [A, B, SLICE, OTHER_SLICE]
    assert found.gpus[2] == {
        "Id": SLICE,
        "DeviceName": "A100 MIG 1g.5gb",
        "Capability": 8.6,
        "GlobalMemoryMb": 4864,
        "MaxSupportedVersion": 12040,
        "DriverVersion": 12.4,
    }
    assert [found.attributes[name] for name in ("TotalGPUs", "CUDACapability", "CanShareGPUs")] == [
        4,
        8.6,
        True,
    ]


def test_only_a_gpu_that_cannot_be_used_is_left_out(install, offer):
    install(f"device {A} lost 0 1 0 0\ndevice {B} unified 0 0 0 0\ndevice {C} partitioned 0 1 0 0")
    [gpu] = offer().gpus
    assert gpu["Id"] == B and "GlobalMemoryMb" not in gpu


def test_a_gpu_that_takes_one_process_at_a_time_is_not_shared(install, offer):
    install(f"device {A} exclusive 0 1 0 0")
    assert offer().attributes["CanShareGPUs"] is False


@pytest.mark.parametrize(
    ("allotment", "offered"),
    [
        ("1", [B]),
        ("1,0", [B, A]),
        (" 1, 0,", [B, A]),
        ("2", [SLICE, OTHER_SLICE]),
        (f"{B},{OTHER_SLICE}", [B, OTHER_SLICE]),
        ("GPU-6a96,MIG-d9", [A, SLICE]),
        (f"0,{A}", [A]),
        ("GPU-6a9", []),
        ("1,-1,0", [B]),
        ("1,7,0", [B]),
        ("", []),
        ("NoDevFiles", []),
    ],
)
def test_a_worker_offers_only_what_it_was_allotted(install, offer, monkeypatch, allotment, offered):
    install(MACHINE)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allotment)
    assert ids(offer()) == offered


@pytest.mark.parametrize(("kind", "allotment"), [("hidden", "0"), ("lost", "1")])
def test_a_gpu_that_a_cgroup_hides_has_no_index(install, offer, monkeypatch, kind, allotment):
    install(f"device {A} {kind} 0 1 0 0\ndevice {B} plain 0 1 0 0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allotment)
    assert ids(offer()) == [B]


@pytest.mark.parametrize(
    ("has_driver", "declared", "allotment", "offered"),
    [
        (True, 1, "1,0", [B]),
        (True, 2, "1", [B]),
        (True, 2, "", []),
        (True, [{"Id": "1"}, {"Id": A}], "1", ["1"]),
        (True, [{"Id": "GPU-6a96bd13"}, {"Id": B}], "0", ["GPU-6a96bd13"]),
        (False, 2, "2,3", ["2", "3"]),
        (False, [{"Id": "3"}, {"Id": "4"}], "2,3", ["3"]),
    ],
)
def test_declared_gpus_keep_to_the_allotment_too(
    install, offer, monkeypatch, has_driver, declared, allotment, offered
):
    if has_driver:
        install(MACHINE)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allotment)
    assert ids(offer(gpus=declared)) == offered


def test_the_heads_allotment_says_nothing_of_a_vm(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    cloud = CloudSettings.model_validate(
        {"driver": "command", "command": ["x"], "max_vms": 1, "cpus": 1, "memory": 100, "gpus": 2}
    )
    [kind] = catalogue.vm_types("sky", cloud, "here", with_docker=False)
    assert ids(kind.offer) == ["0", "1"]


@pytest.mark.parametrize(
    ("given", "use"),
    [
        ([A, "1"], (1.0, 4000)),
        (["GPU-6a96bd13"], (0.25, 1000)),
        ([SLICE], (None, 200)),
        (["0", "made-up"], (None, None)),
    ],
)
def test_whole_devices_are_measured_as_far_as_nvml_can(install, given, use):
    install(MACHINE)
    assert Monitor().use(given, [], is_shared=False) == use


@pytest.mark.parametrize(
    ("gpu", "pids", "use"),
    [
        (B, [11, 12, 21], (0.3, 700)),
        (B, [14], (0.0, 50)),
        (A, [21], (0.0, 900)),
        (SLICE, [31], (None, 150)),
        (B, [99], (None, None)),
    ],
)
def test_on_a_shared_gpu_a_run_has_only_its_own_use(install, gpu, pids, use):
    on_b = [f"process {B} {each}" for each in ("11 500 20", "12 200 10", "13 2000 45", "14 50 0")]
    install("\n".join([MACHINE, *on_b, f"process {A} 21 900 0", f"process {SLICE} 31 150 0"]))
    assert Monitor().use([gpu], pids, is_shared=True) == use


def test_a_gpu_with_no_memory_of_its_own_is_measured_by_its_processes(install):
    install(f"device {A} unified 0 0 0 50\nprocess {A} 11 500 50")
    assert Monitor().use([A], [11], is_shared=False) == (0.5, 500)
