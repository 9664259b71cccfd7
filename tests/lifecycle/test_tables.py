"""The lifecycles' tables, and what each fold and each SQL table declares."""

import ast
import inspect
import warnings
from dataclasses import fields
from datetime import datetime
from typing import Literal, get_args, get_origin

import pytest

from roost.events import models as ev
from roost.events.lifecycle import JOB, RUN, IllegalMove, JobStatus, RunStatus
from roost.projections.tables import TABLES
from roost.protocol import rows
from roost.services.access.user_logs import records
from roost.services.apps import jobs as app_jobs
from roost.services.apps import state as apps
from roost.services.model import accounts, claims, fleet, health, pool, workflows, world
from roost.services.model.folds import runs
from tests.projections.logs import Log
from tests.scheduler.simulation import Simulation

# Each fold, and the modules in which it looks at events.
FOLDS = {
    "pool": (pool.Pool, [runs]),
    "workflows": (workflows.Workflows, [workflows]),
    "apps": (apps.State, [apps, app_jobs]),
    "user_log": (records.Recorder, [records]),
    "fleet": (fleet.Fleet, [fleet]),
}
# Each kind of event stands once, under the folds that take it. The others ignore it.
TAKEN_BY = {
    "pool workflows apps user_log": """
        jobs_submitted jobs_held jobs_released jobs_removed job_completed jobs_left_queue run_closed
        manager_started
    """,
    "pool apps user_log": "run_suspended run_continued",
    "pool workflows apps": """
        cluster_reserved submission_abandoned job_requeued job_matched slot_taken job_suspended
        job_continued
    """,
    "pool workflows user_log": "jobs_edited workflow_files_written",
    "pool apps": """
        instance_asked instance_stop_asked run_healthy run_unhealthy machine_joined machine_absent
        run_declined run_failed run_evicted run_lost run_exited eviction_asked machine_drained
        machine_undrained
    """,
    "pool user_log": "run_staged run_started run_measured outputs_landed exit_accepted",
    "pool workflows": "jobs_described revoked readmitted removal_asked workflow_counted workflow_ended",
    "workflows user_log": "script_ended",
    "apps": """
        app_created app_version_added app_scaled app_update_begun app_update_stalled app_update_done
        app_deletion_asked app_deleted instance_changed instance_failed instance_fits_nowhere
        command_answered
    """,
    "fleet": """
        cloud_configured cloud_removed cloud_disabled cloud_enabled cloud_quota_set cloud_backed_off
        cloud_priced stray_destroyed vm_requested vm_started vm_joined vm_retiring vm_destroying vm_ended
    """,
    "pool": """
        attribute_extended files_kept delivery_asked clock_checked machine_left run_accepted run_restarted
        work_begun checkpoint_begun checkpoint_saved checkpoint_failed leftovers_killed inputs_stored
        transfer_delayed outputs_failed checkpoint_accepted checkpoint_discarded run_cleared ranks_ended
        dependencies_ended run_entered metrics_reported run_forwarded
    """,
    "user_log": "user_logs_written note_added",
    "workflows": """
        workflow_loading graph_extended workflow_loaded workflow_refused workflow_warned submission_failed
        save_point_written nodes_readied nodes_blocked nodes_reset script_asked script_deferred
        node_prepared submission_asked node_jobs_ended node_interrupted node_succeeded node_retried
        node_failed node_stopped workflow_paused workflow_resumed throttles_changed workflow_stopping
        step_withheld halt_lifted node_put_back
    """,
    "": """
        scheduler_took_over notification_sent signal_asked factor_set usage_reset room_held room_released
        machines_reserved reservation_ended run_doubted machine_quarantined quarantine_lifted
        machine_trusted files_replaced reports_refused
        history_pruned usage_carried
        executor_opened executor_resized executor_dropped executor_workers_added
        executor_worker_ended calls_submitted calls_started calls_requeued calls_ended calls_forgotten
    """,
}


def test_each_fold_takes_or_expressly_ignores_each_kind_of_event():
    listed = [(name, set(folds.split())) for folds, names in TAKEN_BY.items() for name in names.split()]
    assert sorted(name for name, _ in listed) == sorted(ev.EVENT_TYPES), "enter a new event in TAKEN_BY"
    for name, folds in listed:
        assert {each for each, (fold, _) in FOLDS.items() if ev.EVENT_TYPES[name] in fold.wants} == folds, (
            name
        )


@pytest.mark.parametrize(
    ("fold", "modules"), [*FOLDS.values(), (world.State, [world, accounts, claims, health])]
)
def test_a_fold_wants_each_kind_of_event_that_it_looks_for(fold, modules):
    nodes = [node for module in modules for node in ast.walk(ast.parse(inspect.getsource(module)))]
    tests = [node.cls for node in nodes if isinstance(node, ast.MatchClass)]
    tests += [
        node.args[1]
        for node in nodes
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) == "isinstance"
        and ast.unparse(node.args[0]) in ("event", "report")
    ]
    names = {node.attr for test in tests for node in ast.walk(test) if isinstance(node, ast.Attribute)}
    sought = {kind for kind in ev.EVENT_TYPES.values() if kind.__name__ in names}
    assert sought
    assert sought <= fold.wants


@pytest.mark.parametrize(("cycle", "statuses"), [(JOB, JobStatus), (JOB, rows.JobStatus), (RUN, RunStatus)])
def test_a_table_names_real_events_and_reaches_every_status(cycle, statuses):
    assert {move.target for move in cycle.moves.values()} == set(get_args(statuses))
    for name, move in cycle.moves.items():
        assert move.unless in (None, *ev.EVENT_TYPES[name].model_fields)


def test_an_illegal_move_raises_in_tests_and_is_only_reported_in_a_pool():
    simulation = Simulation(machines=())
    simulation.submit(1, {})
    state = simulation.core.pool
    completed = ev.JobCompleted(occurred_at=0.0, cluster=1, proc=0, stays=True)
    state.apply(ev.JobsHeld(occurred_at=0.0, cluster=1, procs=[(0, 0)], by="ada", reason="", code=1), 0)
    with pytest.raises(IllegalMove, match="job_completed happened to a job that was held"):
        state.apply(completed, 0)
    assert state.clusters[1].facts(0).status == "held"
    with warnings.catch_warnings(record=True) as reported:
        warnings.resetwarnings()
        state.apply(completed, 0)
    assert [each.category for each in reported] == [IllegalMove]
    assert state.clusters[1].facts(0).status == "completed"


def sql_types(annotation):
    """How the SQL type of a field with this annotation may begin."""
    if get_origin(annotation) in (list, dict):
        return {list: ("VARCHAR[]", "BIGINT[]", "STRUCT"), dict: ("JSON", "MAP")}[get_origin(annotation)]
    if arguments := get_args(annotation):
        return sql_types(str if get_origin(annotation) is Literal else arguments[0])
    plain = {
        int: ("INTEGER", "BIGINT"),
        float: "DOUBLE",
        bool: "BOOLEAN",
        str: "VARCHAR",
        datetime: "TIMESTAMP",
    }
    return plain[annotation]


def test_each_view_has_the_columns_that_are_declared_for_it():
    for table in Log().views().tables():
        declared, types = TABLES[table.name], {column.name: column.type for column in table.columns}
        assert types.keys() == declared.meanings.keys()
        for field in fields(declared.row) if declared.row else ():
            assert types[field.name].startswith(sql_types(field.type)), (table.name, field.name)
