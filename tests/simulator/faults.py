"""What goes wrong. Faults follow commits closely, since that is when there is something to lose."""

import shutil

from tests.simulator.network import DOWN, UP

LAST_FAULT_S = 30


class Faults:
    def __init__(self, pool):
        self._pool, self._kernel, self._random = pool, pool.kernel, pool.kernel.random
        self._network, self._scenario = pool.broker.network, pool.scenario
        # When the last fault is over, and the last after which something stale may wake up.
        self.calm_at = self.awake_at = 0.0
        self._at_commit, self._at_step, self._victims_steps_left = {}, {}, 0
        self._awaited, commit = self._scenario.after, 0
        for _ in range(0 if self._scenario.after else self._random.randint(1, 6)):
            commit += int(self._random.expovariate(1 / 8))
            self._at_commit.setdefault(commit + 2, []).append(self._random.choice(self._scenario.faults))

    def committed(self, sequence):
        if self._awaited in self._pool.referee.counts:
            self._awaited = None
            self._victims_steps_left = self._kernel.seed + 1
            self._victim = next(each for each in self._pool.services if each.leads(self._scenario.victim))
        for kind in self._at_commit.pop(sequence, ()):
            if self._random.random() < 0.8:
                self._at_step.setdefault(self._kernel.steps + self._random.randrange(60), []).append(kind)
            else:
                self._kernel.after(self._random.expovariate(0.5), self._strike, kind)

    def stepped(self):
        if self._victims_steps_left and self._kernel.current is self._service().process:
            self._victims_steps_left -= 1
            for kind in () if self._victims_steps_left else self._scenario.faults:
                self._strike(kind)
        for kind in self._at_step.pop(self._kernel.steps, ()):
            self._strike(kind)

    def _strike(self, kind):
        if self._kernel.now > LAST_FAULT_S:
            return
        length_s = self._random.uniform(*self._random.choice(self._scenario.fault_lengths_s))
        self.calm_at = max(self.calm_at, self._kernel.now + length_s)
        if kind in ("pause", "partition", "stall", "echo"):
            self.awake_at = max(self.awake_at, self._kernel.now + length_s + 1)
        self._pool.faults_so_far += 1
        self._pool.referee.counts[f"fault {kind}"] += 1
        self._kernel.tell(f"FAULT {kind} of {getattr(self, kind)(length_s)} for {length_s:.1f} s")

    def _service(self):
        """Most often the one that has just taken a step."""
        if self._scenario.victim:
            return self._victim
        busy = getattr(self._kernel.current, "supervised", None)
        return busy if busy and self._random.random() < 0.7 else self._random.choice(self._pool.services)

    def _host(self):
        return (
            self._service().host
            if self._scenario.victim or self._random.random() < 0.8
            else self._random.choice(self._pool.hosts)
        )

    def crash(self, length_s, service=None):
        service = service or self._service()
        service.down_for_s = length_s
        service.process.kill()
        if self._random.random() < 0.2:
            shutil.rmtree(service.home.snapshots, ignore_errors=True)
        return service.process.name

    def stop(self, length_s):
        service = self._service()
        service.down_for_s = length_s
        service.stop()
        return service.process.name

    def pause(self, length_s):
        process = self._service().process
        process.pause()
        self._kernel.after(length_s, process.resume)
        return process.name

    def partition(self, length_s):
        host = self._host()
        self._network.cut(host, length_s, noticed_after_s=self._random.uniform(0, 3))
        return host.name

    def stall(self, length_s):
        host, direction = self._host(), self._random.choice((UP, DOWN))
        for link in self._network.links_of(host):
            link.stall(direction, length_s)
        return f"messages {'from' if direction == UP else 'to'} {host.name}"

    def storm(self, length_s):
        self._network.storm_until = self._kernel.now + length_s
        return "the network"

    def loss(self, length_s):
        host = self._host()
        host.deaf_until = self._kernel.now + length_s
        return f"all messages to {host.name}"

    def echo(self, length_s):
        host = self._host()
        host.echo_until = self._kernel.now + length_s
        return f"all messages to {host.name}"

    def broker_crash(self, length_s):
        for consumer in self._pool.broker.consumers.values():
            consumer.pulls.clear()
        self._pool.broker.consumers.clear()
        for host in self._pool.hosts:
            self._network.cut(host, length_s, noticed_after_s=0.001)
        return "the brokers"

    def keeper_crash(self, length_s):
        host = self._random.choice([*self._pool.workers.values()]).host
        self._pool.end_keeper(host)
        return host.name

    def reboot(self, length_s):
        """Its files survive, and its monotonic clock begins again."""
        host = self._service().host
        for service in self._pool.services:
            if service.host is host:
                self.crash(length_s, service)
        self._pool.end_programs(host)
        host.monotonic_offset = 10 - self._kernel.now
        return host.name

    def clock_jump(self, length_s):
        host = self._host()
        host.wall_offset += self._random.uniform(-600, 600)
        return host.name
