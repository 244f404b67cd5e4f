"""Tasks with on_lost="fail"."""

import time

from tests.chaos.ledger import note
from tests.chaos.workload import Workload, app

LOSSES = ("WorkerLost", "ExecutorLost", "Interrupted")


@app.task(on_lost="fail", retries=3)
def careful(seconds):
    token = note()
    time.sleep(seconds)
    return token


class AtMostOnce(Workload):
    def submit(self, step):
        self.map(careful, step, [self.random.uniform(0, 0.1) for _ in range(10)])

    def judge(self, runs):
        yield from self.judge_outcomes(runs, may_fail=lambda error: error.error_type in LOSSES)
        for task_id in self.ids:
            if len(runs.get(task_id, [])) > 1:
                yield "an at-most-once task ran twice", task_id
