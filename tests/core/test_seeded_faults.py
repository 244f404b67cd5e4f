"""Random work under random faults. To replay a failure, name its seed:

pytest "tests/core/test_seeded_faults.py::test_promises_hold_under_faults[17]"

SHUNTER_TEST_SEEDS=5000 runs more of them.
"""

import os
import random

import pytest

from tests.core.world import TASK_NAMES, Task, World

SEEDS = int(os.environ.get("SHUNTER_TEST_SEEDS", 200))
FINISHED = ("succeeded", "failed", "cancelled")


class Storm:
    def __init__(self, seed):
        self.random = random.Random(seed)
        # A rollback loses acknowledged writes, and with them the promises that rest on those.
        self.may_roll_back = seed % 4 == 3
        self.world = world = World(seed, schedulers=2, slot_idle_ms=2000)
        self.outcomes, self.cancelled = {}, set()
        self.saved = None
        world.after_commit = self.check_outcomes
        world.network.fault_rate = self.random.choice([0, 0.02, 0.1])
        world.add_worker("a", cpu=4, gpu=1, labels={"zone": "eu"})
        world.add_worker("b", cpu=2, most_calls=self.random.choice([0, 5]), grace_ms=300)

    def submit(self):
        pick = self.random.choice
        script = pick([{}, {}, {}, {"fails": 1}, {"obeys_stop": True}, {"kills": "executor"}])
        options = pick(
            [
                *([{}] * 3),
                {"cpu": 2, "priority": "high"},
                {"cpu": 4, "group": "large"},
                {"gpu": 0.5, "require": {"zone": "eu"}},
                {"concurrency": 3},
                {"group": pick("xyz")},
                {"on_lost": "fail"},
                {"key": "one"},
                {"max_running": 2, "group": "limited"},
                {"rate_per_group": "20/s", "group": "paced"},
                {"priority": "low", "preemptible": True, "stop_grace": "50ms"},
                {"queue_timeout": "1s"},
                {"after": self.some_tasks(), "on_parent_failure": pick(["fail", "run"])},
                {"delay": "1s", "priority": "low"},
                {"timeout": "200ms", "stop_grace": "50ms"},
            ]
        )
        duration, count = pick([("0ms", 12), ("1ms", 8), ("30ms", 3), ("500ms", 2), ("6s", 1)])
        self.world.submit_many(
            1 if "kills" in script else count,
            pick(TASK_NAMES),
            duration=duration,
            resolved=self.random.random() < 0.8,
            script=script,
            retries=0 if "on_lost" in options else pick([0, 1]),
            backoff="100ms",
            **options,
        )

    def some_tasks(self):
        recent = list(self.world.data.tasks)[-20:]
        return [Task(self.world, each) for each in self.random.sample(recent, min(3, len(recent)))]

    def act_as_operator(self):
        data = self.world.data
        if not data.tasks:
            return
        task_id = self.random.choice(list(data.tasks)[-15:])
        if self.random.random() < 0.7:
            data.cancel(task_id)
            self.cancelled.add(task_id)
        elif not data.tasks[task_id].options.at_most_once:
            data.retry(task_id)
            self.outcomes.pop(task_id, None)
        self.world.changed()

    def break_something(self):
        world, pick = self.world, self.random.choice
        worker, scheduler = pick(list(world.workers.values())), pick(world.schedulers)
        lasting_ms = pick([10, 500, 2000, 10_000])
        executors = list(worker.executors.values())
        pick(
            [
                lambda: worker.crash(restart_ms=lasting_ms),
                lambda: worker.freeze(lasting_ms),
                lambda: worker.cut(lasting_ms),
                lambda: (worker.signal(), world.clock.after(lasting_ms, worker.start)),
                lambda: executors and pick(executors).die(),
                lambda: scheduler.crash(lasting_ms),
                lambda: scheduler.stall(lasting_ms),
                lambda: self.restart_redis(min(lasting_ms, 2000)),
                self.register,
            ]
        )()

    def restart_redis(self, down_ms):
        saved = self.saved if self.may_roll_back else None
        self.world.restart_redis(down_ms, saved)
        if saved:
            self.outcomes, self.saved = {}, None

    def register(self):
        for name in TASK_NAMES:
            self.world.register(name)

    def check_outcomes(self):
        for task_id, task in self.world.data.tasks.items():
            if task.cause:  # it takes after a parent, which may be retried
                continue
            if task.state in FINISHED or task_id in self.outcomes:
                outcome = task.state, task.result
                assert self.outcomes.setdefault(task_id, outcome) == outcome, task_id

    def rage(self):
        for _ in range(30):
            if not self.world.is_down:
                self.random.choice([self.submit] * 3 + [self.act_as_operator])()
                self.world.run_for(self.random.choice(["0ms", "2ms", "5ms"]))
                if self.may_roll_back and self.random.random() < 0.4:
                    self.saved = self.world.save()
                if self.random.random() < 0.4:
                    self.world.run_for(self.random.choice(["0ms", "3ms", "40ms"]))
                    self.break_something()
            self.world.run_for(self.random.choice(["1ms", "10ms", "100ms", "700ms"]))

    def heal(self):
        world = self.world
        world.network.fault_rate = 0
        world.run_for("2s")
        self.register()
        for _ in range(60):
            for worker in world.workers.values():
                worker.start()
            world.run_for("5s")
            has_leader = any(scheduler.core for scheduler in world.schedulers)
            if has_leader and not self.unfinished() and not world.leftovers():
                return

    def unfinished(self):
        return {i: task for i, task in self.world.data.tasks.items() if task.state not in FINISHED}


def storm(seed):
    weather = Storm(seed)
    weather.rage()
    weather.heal()
    return weather


@pytest.mark.parametrize("seed", range(SEEDS))
def test_promises_hold_under_faults(seed):
    weather = storm(seed)
    assert not weather.unfinished()
    assert not weather.world.leftovers()
    for task_id, task in weather.world.data.tasks.items():
        runs = weather.world.script_of(task_id).runs
        if task.state == "succeeded":
            assert task.result.decode() in [f"{run.worker} {run.attempt}" for run in runs]
        if runs and task.options.on_parent_failure == "fail" and not weather.may_roll_back:
            assert all(weather.world.data.tasks[each].state == "succeeded" for each in task.parents)
        if task.state == "cancelled":
            assert task_id in weather.cancelled
        if task.options.at_most_once and not weather.may_roll_back:
            assert len(runs) <= 1, task_id


def test_a_seed_replays_exactly():
    first, second = storm(7), storm(7)
    assert first.world.scripts == second.world.scripts
    assert sum(len(script.runs) for script in first.world.scripts.values()) > 20
