from tests.pools import read, write

SNAKEFILE = """
    rule total:
        input: expand("squares/{n}.txt", n=[2, 3])
        output: "total.txt"
        shell: "cat {input} > {output}"

    rule square:
        output: "squares/{n}.txt"
        resources: request_memory="600MB"
        shell: "echo $(({wildcards.n} * {wildcards.n})) > {output}"
"""


def test_each_rule_runs_as_a_job(pool, shell):
    # The executor installs HTCondor's own bindings, which must not be the ones that load.
    assert shell("python -c 'import htcondor2; print(htcondor2.Schedd.__module__)'").startswith("roost.")
    write("Snakefile", SNAKEFILE)
    shell("snakemake --executor htcondor --jobs 2 --seconds-between-status-checks 1")
    assert read("total.txt") == "4\n9\n"
    jobs = pool.client.history(order="id")
    assert [(job.batch_name.partition("-")[0], job.exit_code) for job in jobs] == [
        ("square", 0),
        ("square", 0),
        ("total", 0),
    ]
    assert jobs[0].request_memory_mb == 600
