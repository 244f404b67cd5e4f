"""Reading what a process serves with `--http`."""

import re
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import until

HTTP = ("--http", "127.0.0.1:0")


def get(url, **headers):
    opener = build_opener(ProxyHandler({}))
    opener.addheaders = list(headers.items())
    try:
        response = opener.open(url, timeout=20)
    except HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


class Endpoint:
    def __init__(self, process):
        self.process = process
        self.url = until(lambda: re.search(r"http://[\d.:]+", process.log_text()), 60)[0]

    def get(self, path):
        return get(self.url + path)

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def value(self, name, **labels):
        """The sum of the series that have these labels, or None if there are none."""
        values = [
            sample.value
            for sample in self.samples()
            if sample.name == f"shunter_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def reaches(self, value, name, **labels):
        until(lambda: self.value(name, **labels) == value, 30, f"{name}{labels} to be {value}")
