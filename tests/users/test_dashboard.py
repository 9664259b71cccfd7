"""A dashboard has the rights of whoever started it."""

from tests.pools import until
from tests.web import dashboards
from tests.web.dashboards import ids, words

# Each job works these out, so that its command does not give them away.
SAID, SCORE = "42nd", "0.8642"
KEY = "hunter2-secret"


def test_only_its_owner_sees_a_jobs_output_environment_and_results(alice, bob):
    says = "echo $((6 * 7))nd; echo $((6 * 7))nd >&2; echo metric score=0.$((2 * 4321)) >&$ROOST_MARK_FD"
    alice.write("fit.sh", f"#!/bin/bash\n{says}; exit 3\n")
    commands = 'executable = fit.sh\nerror = fit.err\nenvironment = "API_KEY=$(key)"'
    sweep = alice.write("fit.sub", f"{commands}\nqueue key in ({KEY})\n")
    failed = alice.finish(alice.client.submit(sweep, cwd=alice.folder).cluster)
    position = alice.client.position()
    ended = alice.run(says, environment=f"API_KEY={KEY}").id
    running = f"{alice.start(says, output='live.out', error='live.err', environment=f'API_KEY={KEY}')}.0"
    pages = [(f"/jobs/{job}", {}) for job in (ended, running, failed.id)]
    pages += [(f"/jobs/{failed.id}", {"at": position}), (f"/results/{failed.cluster}", {})]

    with dashboards.of_pool(alice.login) as hers, dashboards.of_pool(bob.login) as his:
        for path, query in pages:
            until(lambda path=path, query=query: has_all(hers.get(path, **query)))
            page = his.get(path, **query)
            assert alice.name in words(page) and not any(each in page for each in (SAID, SCORE, KEY)), path
        assert "Only its owner or an administrator" in words(his.get(f"/jobs/{failed.id}"))
        assert "exited with code 3" in words(his.get(f"/results/{failed.cluster}"))
        assert KEY in hers.get("/results.csv", jobs=failed.cluster)
        assert KEY not in his.get("/results.csv", jobs=failed.cluster)
        assert KEY not in his.get("/sql.csv", q="FROM jobs") + his.get("/sql.csv", q="FROM events")
        assert ids(his.get("/history", text=KEY)) == []


def has_all(page):
    return all(each in page for each in (SAID, SCORE, KEY))
