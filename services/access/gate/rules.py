"""Which check each subject gets. What has none is refused."""

from collections.abc import Callable

from pydantic import ValidationError

from roost.events.commits import first_fault
from roost.events.errors import RefusedError
from roost.protocol import calls
from roost.protocol.sharing import ListReservations
from roost.services.access.gate import job_calls, objects, records, reports
from roost.services.access.gate.verdicts import Sent, Verdict, forbidden
from roost.services.access.matched_runs import MatchedRuns
from roost.services.runtime import diagnostics, problems, run_store
from roost.services.runtime import machine_subjects as subjects

Check = Callable[[MatchedRuns, Sent], Verdict]

_BY_SUBJECT: dict[str, Check] = {
    subjects.DESCRIBE_LOG: reports.describe_log,
    subjects.GET_COMMIT: reports.get_commit,
    subjects.DESCRIBE_OBJECTS: objects.describe_store,
    subjects.GET_OBJECT_PART: objects.get_part,
    subjects.PURGE_CHUNKS: objects.purge_chunks,
    subjects.BEGIN_DOWNLOAD: objects.begin_download,
    subjects.GET_SAMPLES: records.get_samples,
    problems.SUBJECT: records.store_problem,
    ListReservations.subject: job_calls.ask_if_scheduler_answers,
    **dict.fromkeys(job_calls.KINDS, job_calls.pass_on),
}
_BY_PREFIX: dict[str, Check] = {
    subjects.OBJECT_PREFIX: objects.put_part,
    f"{run_store.TAILS.prefix}.": records.store_tails,
    f"{run_store.SAMPLES.prefix}.": records.store_samples,
    diagnostics.VITALS_ANSWER_PREFIX: records.tell_vitals,
    diagnostics.TRACE_ANSWER_PREFIX: records.tell_trace,
}
_DROPPED_QUIETLY = (records.store_tails, records.store_samples, records.store_problem)


def judge(runs: MatchedRuns, sent: Sent) -> Verdict:
    if (check := _check_for(sent)) is None:
        return forbidden("a machine may not send that")
    try:
        return check(runs, sent)
    except (RefusedError, ValueError) as error:
        refusal = first_fault(error) if isinstance(error, ValidationError) else str(error)
    if sent.subject.startswith(calls.SUBJECT_PREFIX):
        return job_calls.refused(refusal)
    return records.dropped(refusal) if check in _DROPPED_QUIETLY else forbidden(refusal)


def _check_for(sent: Sent) -> Check | None:
    if sent.subject == subjects.log_subject(sent.machine):
        return reports.append
    by_prefix = (check for prefix, check in _BY_PREFIX.items() if sent.subject.startswith(prefix))
    return _BY_SUBJECT.get(sent.subject) or next(by_prefix, None)
