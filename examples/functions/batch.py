import roost

job = {"executable": "/bin/echo", "arguments": ["$(word)"], "output": "$(word).txt"}
with roost.Client() as pool:
    cluster = pool.submit(job, items=[{"word": "oak"}, {"word": "yew"}]).cluster
    pool.wait(cluster)
    print([each.exit_code for each in pool.jobs(cluster)])
