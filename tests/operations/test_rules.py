"""The alert rules, the Grafana dashboard and the manual, against what processes really serve."""

import json
import re
import shutil
import subprocess
from collections import defaultdict

import pytest
import yaml

from tests.apps import everyday
from tests.operations.scraping import HTTP, Endpoint
from tests.support.live import ROOT, Live

MONITORING = ROOT / "examples/monitoring"
OPEN_LABELS = {"job", "instance", "task", "le"}
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")


@pytest.fixture(scope="module")
def endpoints(server, tmp_path_factory):
    with Live(server.url, tmp_path_factory.mktemp("cluster")) as live:
        live.use(everyday.app)
        scheduler = live.scheduler(*HTTP, wait=False)
        worker = Endpoint(live.worker(everyday, "w", "--resource", "licence=1", *HTTP))
        leader = Endpoint(scheduler)
        everyday.add.options(gpu=1).submit(1)
        leader.reaches(1, "demand_slots")
        leader.reaches(1, "workers")
        yield leader, worker


@pytest.fixture(scope="module")
def served(endpoints):
    """The values of each label of each metric."""
    found = defaultdict(lambda: defaultdict(set))
    for sample in (sample for each in endpoints for sample in each.samples()):
        labels = found[sample.name]
        for label, value in sample.labels.items():
            labels[label].add(value)
    return dict(found)


def alert_queries():
    groups = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    return [rule["expr"] for group in groups for rule in group["rules"]]


def panel_queries():
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def keda_queries():
    scaler = yaml.safe_load((ROOT / "examples/scaling/keda.yaml").read_text())
    return [trigger["metadata"]["query"] for trigger in scaler["spec"]["triggers"]]


def missing_from(served, query):
    labels = set(OPEN_LABELS - {"task"})
    for name, matchers in re.findall(r"(shunter_\w+)(\{.*?\})?", query):
        if name not in served:
            yield name
            continue
        labels |= set(served[name])
        for label, values in re.findall(r'(\w+)[=!]~?=?"(.*?)"', matchers):
            if label not in OPEN_LABELS:
                yield from set(values.split("|")) - served[name].get(label, set())
    for grouping in re.findall(r"by \((.*?)\)", query):
        yield from set(grouping.split(", ")) - labels


@pytest.mark.parametrize("queries", [alert_queries, panel_queries, keda_queries])
def test_every_metric_label_and_value_that_a_query_uses_exists(served, queries):
    assert all("shunter_" in query for query in queries())
    assert [name for query in queries() for name in missing_from(served, query)] == []


def test_a_wrong_query_is_caught(served):
    query = 'sum by (colour) (shunter_slots{state!="asleep"}) / shunter_absent'
    assert set(missing_from(served, query)) == {"colour", "asleep", "shunter_absent"}


def test_the_manual_lists_exactly_the_metrics_that_are_served(served):
    names = {re.sub("_(bucket|sum|count)$", "", name) for name in served}
    listed = re.findall(r"`(shunter_\w+)`", (ROOT / "docs/operations.md").read_text())
    assert set(listed) == {name for name in names if name.startswith("shunter_")}


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@needs_promtool
def test_promtool_accepts_the_metrics(endpoints):
    for each in endpoints:
        promtool("check", "metrics", text=each.get("/metrics")[1])


@pytest.mark.slow
@needs_promtool
def test_promtool_accepts_the_config_the_rules_and_the_panels_queries(tmp_path):
    promtool("check", "config", MONITORING / "prometheus.yml")
    rules = [
        {"record": f"panel{n}", "expr": query.replace("$__rate_interval", "1m")}
        for n, query in enumerate(panel_queries())
    ]
    (tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "g", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "panels.yml")


# A series, a value each minute that is well, and one that is not.
SYMPTOMS = {
    "NoLeader": ("shunter_leading{}", "1+0", "0+0"),
    "LeaderFlapping": ("shunter_leader_terms_total{}", "1+0", "1+1"),
    "ProcessNotReady": ("shunter_ready{}", "1+0", "0+0"),
    "LongWait": ('shunter_oldest_wait_seconds{reason="busy",priority="high"}', "9+0", "0+60"),
    "TasksCannotRun": ('shunter_waiting_tasks{reason="unplaceable"}', "0+0", "1+0"),
    "ManyFailures": ('shunter_outcomes_total{state="failed"}', "0+1", "0+50"),
    "AttemptsKilled": ('shunter_attempts_total{task="t",ending="memory"}', "3+0", "0+1"),
    "StagesExpiring": ("shunter_expired_stages_total{}", "3+0", "0+2"),
    "WorkerSetAside": ('shunter_workers{state="set_aside"}', "0+0", "1+0"),
    "ServicesUnprotected": ("shunter_unprotected_services{}", "0+0", "1+0"),
    "SchedulerSaturated": ("shunter_cycle_seconds_sum{}", "0+6", "0+57"),
    "RedisNearlyFull": ("shunter_redis_used_bytes{}", "10+0", "90+0"),
}
BACKGROUND = {
    'shunter_outcomes_total{state="succeeded"}': "0+100",
    "shunter_redis_limit_bytes{}": "100+0",
}


@pytest.mark.slow
@needs_promtool
def test_each_alert_fires_on_its_symptom_and_on_no_other(tmp_path):
    assert len(SYMPTOMS) == len(alert_queries())
    cases = []
    for ill in (None, *SYMPTOMS):
        series = {s: bad if name == ill else well for name, (s, well, bad) in SYMPTOMS.items()}
        firing = [{"labels": f'{{alertname="Shunter{ill}"}}', "value": 1}] if ill else []
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        cases.append(
            {
                "interval": "1m",
                "input_series": [
                    {"series": name, "values": f"{values}x60"}
                    for name, values in (series | BACKGROUND).items()
                ],
                "promql_expr_test": [{"expr": query, "eval_time": "50m", "exp_samples": firing}],
            }
        )
    suite = {"rule_files": [str(MONITORING / "alerts.yml")], "tests": cases}
    (tmp_path / "alerts.yml").write_text(json.dumps(suite))
    promtool("test", "rules", tmp_path / "alerts.yml")
