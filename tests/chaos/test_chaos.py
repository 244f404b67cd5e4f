import pytest

from tests.chaos import faults
from tests.chaos.run import Plan, run


@pytest.mark.timeout(240)
def test_every_promise_holds_through_one_fault_of_each_kind(tmp_path):
    verdict = run(Plan(seed=1, tasks=3000, faults=len(faults.ALL)), tmp_path)
    assert not verdict.broken
    assert verdict.tasks["succeeded"] >= 3000
    assert len(verdict.faults) == len(faults.ALL)
