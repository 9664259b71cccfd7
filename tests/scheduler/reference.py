"""The scheduler's rules at their plainest: every job is looked at afresh, for every decision."""

import itertools

from roost.services.model.job_spans import sample, spans
from roost.services.model.matching import fair_share, fit, matcher, placement
from roost.services.model.matching.admission import Applicant, Demand
from roost.services.model.matching.shapes import places_for
from roost.services.scheduler.jobs import policy


class PlainAgenda:
    is_behind = False

    def __init__(self, pool):
        self._pool = pool

    def jobs_changed(self, number, first, last):
        pass

    def tick(self, now):
        timed = [each for each in self._pool.clusters.values() if each.may_have(*policy.TIMED)]
        jobs = [
            span._replace(first=proc, last=proc)
            for cluster in timed
            for span in spans(cluster)
            for proc in range(span.first, span.last + 1)
        ]
        found = [finding for job in jobs for finding in policy.review(self._pool, job, now)]
        yield from policy.enforce_all(self._pool, found, now)


class PlainMatcher(matcher.Matcher):
    def __init__(self, world):
        super().__init__(world)
        self._judged = {}

    def matches(self, now):
        self._take_in(now)
        yield from self._serve_holds(now)
        for applicant, _ in self._lanes(now, slotless=True).get(None, []):
            if chosen := self._place(applicant, now):
                yield from placement.start(self._world, applicant, chosen, now)
        # Each job that this round has passed, with the position that it then had.
        passed = {}
        while any(machine.free("cpus") > 0 for machine in self._pool.machines.values()):
            lanes = [[applicant for applicant, _ in lane] for lane in self._lanes(now).values()]
            stuck = [list(itertools.takewhile(lambda job: not self._place(job, now), lane)) for lane in lanes]
            able = [job for lane, own in zip(lanes, stuck, strict=True) for job in lane[len(own) :][:1]]
            if not able:
                return
            best = min(able, key=lambda job: self._position(job, now))
            for job in itertools.chain(*stuck):
                position = self._position(job, now)
                if job.demand.account == best.demand.account or position < self._position(best, now):
                    passed.setdefault(job.job, position)
            chosen = self._place(best, now)
            hold = self._hold(chosen, stuck, passed, now)
            yield from [hold] if hold else placement.start(self._world, best, chosen, now)

    def blocked(self, now):
        lanes = self._lanes(now).values()
        for lane in sorted(lanes, key=lambda lane: self._position(lane[0][0], now)):
            firsts = {}
            for applicant, signature in lane:
                firsts.setdefault(signature, applicant)
            for applicant in firsts.values():
                yield applicant, self._best_first(applicant, now)

    def _lanes(self, now, slotless=False):
        pool, lanes = self._pool, {}
        for cluster in pool.clusters.values():
            procs = [proc for proc, record in enumerate(cluster.records) if record]
            for proc in procs[:1] if procs and cluster.is_parallel else procs:
                record = cluster.records[proc]
                if record.facts.status != "idle" or pool.backoff_left_s(record, now):
                    continue
                applicant, signature, places = self._judge((cluster.number, proc), now)
                if (
                    places
                    and pool.may_run(*applicant.job)
                    and fit.takes_slot(applicant.demand.ad) != slotless
                ):
                    lanes.setdefault(None if slotless else applicant.demand.account, []).append(
                        (applicant, signature)
                    )
        for lane in lanes.values():
            lane.sort(key=lambda job: (-job[0].demand.priority, job[0].job))
        return lanes

    def _position(self, applicant, now):
        return fair_share.standing(self._world, applicant.demand.account, now), applicant.job

    def _best_first(self, applicant, now):
        return [(self._pool.machines[name], share) for name, share in self._judge(applicant.job, now)[2]]

    def _judge(self, job, now):
        """Only so that the test is quick, this is remembered while the job and the time stay the same."""
        cluster = self._pool.clusters[job[0]]
        record, at, found = self._judged.get(job, (None, None, None))
        if record is not cluster.records[job[1]] or at != int(now):
            applicant = Applicant(job, Demand.of(ad := cluster.ad(job[1]), now))
            places = sorted(places_for(applicant.demand, self._pool, now), key=lambda place: -place[1].rank)
            signature = self.backlog._kept_apart(sample(ad, self.roots), cluster).signature
            found = applicant, signature, [(machine.name, share) for machine, share in places]
            self._judged[job] = cluster.records[job[1]], int(now), found
        return found

    def _place(self, applicant, now):
        places = self._best_first(applicant, now)
        return self._is_whole(applicant) and placement.choose(self._world, applicant, places, now)

    def _hold(self, chosen, stuck, passed, now):
        if any(hold.backfill for hold in self._world.claims.holds(self._pool)):
            return None
        firsts = (
            next(filter(None, (self._hold_for(job, chosen, now) for job in own)), None) for own in stuck
        )
        holds = [hold for hold in firsts if hold and (hold.cluster, hold.proc) in passed]
        return min(holds, key=lambda hold: passed[hold.cluster, hold.proc], default=None)

    def _hold_for(self, applicant, chosen, now):
        world, places = self._world, self._best_first(applicant, now)
        waited_s = now - self._pool.clusters[applicant.job[0]].facts(applicant.job[1]).status_since
        is_rival = {machine.name for machine, _ in places} & {machine.name for machine, _ in chosen}
        is_nice = self._position(applicant, now)[0][0] == fair_share.NICE
        if (
            waited_s < world.settings.hold_room_after
            or is_nice
            or not (is_rival and self._is_whole(applicant))
        ):
            return None
        places.sort(key=lambda place: matcher._how_far_from_free(*place))
        wanted = placement.choose(world, applicant, places, now, if_empty=True)
        reason = f"smaller jobs had passed it for {waited_s:.0f} s"
        return wanted and placement.hold_room(applicant, wanted, reason, True, now)
