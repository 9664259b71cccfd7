"""What the matcher and the agenda remember, to save work, must change no decision."""

import random

import pytest

from roost.formats.classad import ClassAd, forecast, parse
from roost.services.model.matching import matcher, tree
from roost.services.scheduler import core
from tests.scheduler.reference import PlainAgenda, PlainMatcher
from tests.scheduler.simulation import POLICIES, SETTINGS, Simulation

TERMS = [
    *POLICIES,
    {},
    {"Requirements": {"expr": 'TARGET.Machine == "a"'}},
    {"Requirements": {"expr": "time() % 40 < 25"}},
    {"Rank": {"expr": 'TARGET.Machine == "b"'}},
    {"ConcurrencyLimits": "solver:0.75"},
    {"AcctGroup": "lab"},
    {"JobUniverse": 12, "ConcurrencyLimits": "solver"},
    {"PeriodicHold": {"expr": "time() - EnteredCurrentStatus > RequestDisk / 10"}, "PeriodicRelease": True},
    {"PeriodicRemove": {"expr": "(CurrentTime - QDate) / 7 >= 3 + ProcId"}},
    {"PeriodicRemove": {"expr": "int(time() - QDate) > 50"}},
    {"LeaveJobInQueue": {"expr": "time() - EnteredCurrentStatus < 20"}},
]


class Crowd(Simulation):
    """Many users, whose jobs nearly all differ."""

    def submit_any(self):
        pick, count = self.random.choice, self.random.randint(1, 4)
        values = {
            "RequestMemory": [1, 50, 100, 300, 450, 600, 900, 2000],
            "RequestDisk": [1, 1, 200, 400, 700],
            "RequestCpus": [1, 1, 1, 2, 3],
            "JobPrio": [0, 0, 0, 5],
            "AllowedJobDuration": [None, 10, 30, 90],
            "DeferralTime": [None] * 6 + [int(self.now) + 300 + wait_s for wait_s in (5, 20)],
        }
        shared = dict(pick(TERMS))
        if shared.get("JobUniverse") == 11:
            values = {}
        columns = {
            name: [pick(each) for _ in range(count)] for name, each in values.items() if name not in shared
        }
        self.submit(count, shared, columns, pick(["ada", "ada", "ben", "cy", "di", "ed", "flo", "gus"]))

    def step(self):
        self.now += self.random.choice([0, 0.25, 1, 5])
        # What depends on the time is judged in ticks.
        self.tick(0)
        steps = [self.submit_any, self.steer, self.progress, self.pass_time, self.restart, self.administer]
        self.random.choices(steps, [4, 3, 18, 0.5, 0.1, 1])[0]()


def decisions(seed):
    crowd = Crowd(seed, **SETTINGS | {"preempt": seed % 2 == 0, "hold_room_after": [0, 10, 1e6][seed % 3]})
    for _ in range(200):
        crowd.step()
    return [event for _, _, events in crowd.log for event in events]


@pytest.mark.parametrize("seed", range(4))
def test_the_scheduler_decides_as_one_that_remembers_nothing(seed, monkeypatch):
    monkeypatch.setattr(tree, "MAX_CHILDREN", 3)
    monkeypatch.setattr(matcher, "MAX_BLOCKED_PER_LANE", 1000)
    found = decisions(seed)
    monkeypatch.setattr(core, "Matcher", PlainMatcher)
    monkeypatch.setattr(core, "Agenda", PlainAgenda)
    for event, expected in zip(found, decisions(seed), strict=True):
        assert event == expected
    assert sum(event.type == "job_matched" for event in found) > 10


def expression(chance, depth):
    pick = chance.choice
    if not depth:
        return pick(
            ["time() - Since", "CurrentTime - Since", "Age", "Limit", "3", "-7", "0", "2.5", "Nothing"]
        )
    left, right, third = (f"({expression(chance, chance.randrange(depth))})" for _ in range(3))
    symbol = pick(["+", "-", "*", "/", "%", "<", "<=", ">", ">=", "==", "!=", "=?=", "&&", "||", "?:", "&"])
    others = [f"{left} ? {right} : {third}", f"-{left}", f"!{left}", f"max({{{left}, {right}}})", '"text"']
    return pick([f"{left} {symbol} {right}"] * 20 + others)


def test_an_expression_keeps_its_value_for_as_long_as_is_foreseen():
    chance, limited = random.Random(0), 0
    for _ in range(3000):
        text, now = f"({expression(chance, 3)}) > Limit", 1000 + chance.uniform(0, 40)
        ad = ClassAd({"Since": 1015, "Limit": chance.randint(-9, 9), "Age": parse("time() - Since")})
        ad["Policy"] = parse(text)
        steady_s = forecast.steady_s(ad, ["Policy"], now)
        assert len({ad.evaluate("Policy", now=now + each) for each in range(int(min(steady_s, 40)))}) <= 1, (
            text
        )
        limited += 1 < steady_s < 40
    assert limited > 200


@pytest.mark.parametrize(
    ("text", "steady_s"),
    [
        ("time() - QDate > 3600", 3500),
        ("JobStatus == 5 && CurrentTime - QDate >= 60 * 60 * 24", 86300),
        ("(time() - QDate) / 3600 > 24", 3500),
        ("time() - QDate > 10", float("inf")),
        ("time() - JobStartDate > 10", float("inf")),
        ("ifThenElse(JobStatus == 1, time() - QDate, 0) > 600", 500),
        ("random(10) == 0", 0),
        ('eval("time()") > 0', 0),
        ("Policy || time() > 0", 0),
    ],
)
def test_common_policies_are_foreseen_to_the_second(text, steady_s):
    ad = ClassAd({"QDate": 900, "JobStatus": 1, "Policy": parse(text)})
    assert forecast.steady_s(ad, ["Policy"], 1000.5) == steady_s
