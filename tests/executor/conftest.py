"""`anywhere` is a pool whose workers run on its own machine, and then one where they run on a joined one."""

import functools
from types import SimpleNamespace

import pytest

import roost
from tests.hosts.far_machines import far_machine
from tests.hosts.shared_pools import heads


@pytest.fixture(scope="session")
def joined(tmp_path_factory):
    folder = tmp_path_factory.mktemp("joined")
    (folder / "hidden").mkdir()
    with (
        heads(folder) as [head],
        far_machine(head, folder / "far", folder / "hidden"),
        head.log_in("ada", folder / "ada") as client,
    ):
        yield SimpleNamespace(head=head, client=client, folder=folder)


@pytest.fixture(params=["one machine", "joined machine"])
def anywhere(request, tmp_path, monkeypatch):
    """`executor(...)` opens one. `shared` is a folder that all machines see, unlike the current one."""
    if request.param == "one machine":
        pool = request.getfixturevalue("pool")
        yield SimpleNamespace(client=pool.client, executor=roost.Executor, shared=tmp_path, is_far=False)
        return
    pool = request.getfixturevalue("joined")
    (own := pool.folder / "hidden" / tmp_path.name).mkdir()
    monkeypatch.chdir(own)
    monkeypatch.setenv("ROOST_HOME", str(pool.folder / "ada"))
    executor = functools.partial(roost.Executor, requirements='TARGET.Machine == "far"')
    yield SimpleNamespace(client=pool.client, executor=executor, shared=tmp_path, is_far=True)
    pool.client.remove(None, owner="ada", force=True)
