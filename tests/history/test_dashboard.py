"""The dashboard of a pool whose history has holes."""

from tests.pools import script
from tests.web import dashboards
from tests.web.dashboards import words


def test_pages_cope_with_a_forgotten_job_and_a_pruned_beginning(make_pool):
    pool = make_pool()
    commands = {"executable": script("job.sh", "echo $1 >&2; exit 1"), "arguments": "hush", "error": "err"}
    [job] = pool.finish(pool.client.submit(commands).cluster)
    with dashboards.of_pool(pool.home.path) as site:
        pool.client.operations.forget(job.cluster)
        page = site.get(f"/jobs/{job.id}")
        assert "This job was forgotten" in words(page)
        assert "hush" not in page + site.get(f"/results/{job.cluster}") + site.get("/history")

        first = pool.client.operations.prune(None).position
        assert "has been pruned" in words(site.get(f"/jobs/{job.id}", 404))
        for path in ("/", "/queue", "/results", "/usage"):
            page = site.get(path, at=1)
            assert "That moment was pruned" in words(page)
            assert f'data-at="{first}"' in page and f'data-first="{first}"' in page
        assert "Nothing has run" not in words(page)
