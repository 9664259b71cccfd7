"""The parallel universe: the whole cluster is one parallel job, and each of its jobs is a rank."""

from roost.formats.errors import FormatError
from roost.formats.submit.columns import cells
from roost.formats.submit.commands import PARALLEL
from roost.formats.submit.draft import Draft
from roost.formats.submit.errors import Place
from roost.formats.submit.limits import MAX_RANKS
from roost.formats.submit.macros import Definitions, Macros
from roost.formats.submit.values import integer

_OF_THE_WHOLE = ("ConcurrencyLimits", "AcctGroup", "AcctGroupUser")


def ranks_of(given: Definitions, first_job: Macros, queue_place: Place) -> int:
    """How many ranks each job of a queue statement stands for; 0 outside the parallel universe."""

    def setting(*names: str) -> tuple[str, Place]:
        for name in names:
            if name in given and (text := first_job.text(f"$({name})", given[name].place).strip()):
                return text, given[name].place
        return "", queue_place

    universe, universe_place = setting("my.jobuniverse", "universe", "jobuniverse")
    if universe.lower() not in ("parallel", str(PARALLEL)):
        return 0
    text, place = setting("machine_count", "node_count")
    if not text:
        raise universe_place.error("a parallel job needs its number of ranks. Add machine_count = N")
    with place:
        if not 1 <= (ranks := integer(text)) <= MAX_RANKS:
            raise FormatError(f"machine_count is {ranks}. Use 1 to {MAX_RANKS:,}")
    return ranks


def add_hosts(draft: Draft, ranks: int, cluster_ranks: int) -> None:
    def check(universe: int) -> None:
        if (universe == PARALLEL) != bool(cluster_ranks):
            raise FormatError("parallel jobs cannot share a submission with others. Submit them separately")

    draft.compute(check, "JobUniverse")
    counts, place = draft["machine_count"], draft.place("machine_count")
    if not cluster_ranks:
        if next(iter(cells(counts))) not in (None, 0, 1):
            draft.warnings.add(place, "machine_count has no effect here. Add universe = parallel")
        return
    if counts != ranks:
        raise place.error("machine_count differs between jobs. Give each count a queue statement of its own")
    if cluster_ranks > MAX_RANKS:
        raise place.error(f"the parallel job has {cluster_ranks:,} ranks in all. The limit is {MAX_RANKS:,}")
    for limit in ("JobMaterializeLimit", "JobMaterializeMaxIdle"):
        if draft[limit] is not None:
            raise draft.place(limit).error(
                "the ranks of a parallel job start together. Remove max_materialize and max_idle"
            )
    if draft["SkipIfDataflow"]:
        raise draft.place("SkipIfDataflow").error(
            "the ranks of a parallel job run together. Remove skip_if_dataflow"
        )
    draft.attributes |= {"MinHosts": cluster_ranks, "MaxHosts": cluster_ranks}


def check_alike(draft: Draft, first: Draft) -> None:
    """The whole job is charged to one account, and takes its licences together."""
    for name in _OF_THE_WHOLE:
        if isinstance(draft[name], list) or draft[name] != first[name]:
            raise draft.place(name).error(
                f"the ranks of a parallel job differ in {name}. Give all of them the same"
            )
