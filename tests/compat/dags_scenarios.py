"""Prints what a `dags` package does. The test runs it with HTCondor's and with Roost's."""

from pathlib import Path

import htcondor2
from htcondor2 import dags


def show(dag, **options):
    path = dags.write_dag(dag, "out", **options)
    print("wrote", path.relative_to(Path.cwd()) if path.is_absolute() else path, path.is_absolute())
    for file in sorted(Path("out").iterdir()):
        print(f"-- {file.name}")
        print(*sorted(line for line in file.read_text().splitlines() if line and line[0] != "#"), sep="\n")
        file.unlink()


def attempt(label, act):
    try:
        print(label, act())
    except Exception as error:
        print(label, type(error).__name__)


def names(nodes):
    return sorted(node.name for node in nodes)


def joined(edge, parents, children):
    dag = dags.DAG()
    dag.layer(name="a", vars=[{}] * parents).child_layer(name="b", vars=[{}] * children, edge=edge)
    text = dags.write_dag(dag, "edges").read_text()
    return sorted(line for line in text.splitlines() if "JOIN" in line or line.startswith("PARENT"))


step = htcondor2.Submit({"executable": "/bin/echo", "arguments": "$(n)", "+Mine": '"x"'})
dag = dags.DAG(
    dagman_config={"DAGMAN_MAX_JOBS_IDLE": 10, "DAGMAN_ALWAYS_RUN_POST": True},
    dagman_job_attributes={"Colour": '"red"', "Size": 3},
    max_jobs_by_category={"heavy": 2},
    dot_config=dags.DotConfig(Path("g.dot"), update=True, overwrite=False, include_file=Path("head")),
    jobstate_log=Path("state.log"),
    node_status_file=dags.NodeStatusFile(Path("status"), update_time=5, always_update=True),
)
first = dag.layer(
    name="first",
    submit_description=step,
    vars=[{"n": 1, "text": 'say "hi" \\ there'}, {}, {"n": Path("p")}],
    dir=Path("sub"),
    noop={1: True},
    done={0: True, 2: False},
    retries=2,
    retry_unless_exit=7,
    pre=dags.Script("pre.sh", ["$JOB", 3], retry=True, retry_status=4, retry_delay=9),
    post=dags.Script(Path("/bin/true")),
    pre_skip_exit_code=5,
    priority=3,
    category="heavy",
    abort=dags.DAGAbortCondition(9, 1),
)
inner = first.child_subdag(name="inner", dag_file=Path("inner.dag"), dir="d", noop=True, done=True, retries=0)
last = inner.child_layer(name="last", submit_description=Path("mine.sub"), abort=dags.DAGAbortCondition(0))
other = last.parent_layer(name="other", submit_description=htcondor2.Submit("executable = x\nqueue 3"))
dag.final(name="end", submit_description=step, post=dags.Script("post.sh"), retries=1)
show(dag)
show(dag, dag_file_name="x.dag", node_name_formatter=dags.SimpleFormatter("_", "{:03d}", 1))
plain = dags.DAG(dot_config=dags.DotConfig("g.dot"), node_status_file=dags.NodeStatusFile("status"))
plain.layer(name="bare", retry_unless_exit=1, pre_skip_exit_code=0)
plain.layer(name="none", vars=[])
plain.final(name="end", submit_description=Path("end.sub"), noop=True, dir="there")
show(plain)

for edge in (
    dags.ManyToMany(),
    dags.OneToOne(),
    dags.Grouper(2, 3),
    dags.Slicer(slice(1, None), slice(0, 9, 2)),
):
    for sizes in (1, 1), (1, 3), (2, 1), (2, 2), (2, 3), (4, 6), (4, 3), (3, 3):
        attempt(f"{edge!r} {sizes}", lambda: joined(edge, *sizes))  # noqa: B023

print(names(dag.nodes), names(dag.roots), names(dag.leaves), names(dag.glob("*st")), len(first), len(inner))
print(
    names(last.parents), names(first.children), names(last.walk_ancestors()), names(first.walk_descendants())
)
print(names(dag.walk()), [order.value for order in dags.WalkOrder], first in dag, first < last)
print(sorted((parent.name, child.name) for parent, child in dag.edges))
print(names(dag.select(lambda node: node.retries == 2)), names(dag.node_to_parents[last]))
print(
    first.noop, first.done, inner.noop, inner.done, last.noop, last.vars, first.pre.arguments, repr(inner.dir)
)
both = dags.Nodes(first, [other])
print(names(both.child_layer(name="more").parents), names(both.walk_descendants()), repr(first), both)
print(names(both.add_children(last).child_layer(name="z").parents))
print(sorted(line.split()[:4] for line in dag.describe().splitlines()))
attempt("twice", lambda: dag.layer(name="first"))
attempt("final twice", lambda: dag.final(name="first"))
attempt("final again", lambda: dag.final(name="end"))
attempt("walk", lambda: list(dag.walk("sideways")))
attempt("separator", lambda: dags.SimpleFormatter().generate("a:b", 1))
attempt("parse", lambda: dags.SimpleFormatter(offset=1).parse("a:3"))
attempt("parse bad", lambda: dags.SimpleFormatter().parse("a"))
attempt("no rescue", lambda: dags.find_rescue_file(Path("out")))
Path("out/dagfile.dag.rescue001").write_text("DONE first:0\n")
Path("out/dagfile.dag.rescue002").write_text("# A comment\n\nDONE first:1\nDONE last:0\nDONE inner:0\n")
attempt("rescue", lambda: dags.rescue(dag, dags.find_rescue_file(Path("out"))))
print(first.done, last.done, inner.done, other.done)
print(sorted(name for name in dir(dags.exceptions) if name[0].isupper()))
