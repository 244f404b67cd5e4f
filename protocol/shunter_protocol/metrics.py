"""Builders for Prometheus series that are worked out when they are scraped."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from shunter_protocol.shape import MILLI_PER_CARD, Size

MOST_RESOURCES = 50
Values = float | Mapping[Any, float]  # by a label's value, or by a tuple of them
Family = TypeVar("Family", CounterMetricFamily, GaugeMetricFamily)


def gauge(name: str, about: str, values: Values, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"shunter_{name}", about, labels=labels), values)


def counter(name: str, about: str, values: Values, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"shunter_{name}", about, labels=labels), values)


def _filled(family: Family, values: Values) -> Family:
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric([key] if isinstance(key, str) else key, value)
    return family


def capacity(prefix: str, parts: Mapping[str, Size]) -> Iterator[Metric]:
    """`parts` add up to the whole, and are named by the label `state`."""
    cpus = {state: size.cpu_milli / 1000 for state, size in parts.items()}
    memory = {state: size.memory_bytes for state, size in parts.items()}
    gpus = {state: size.gpu_milli / MILLI_PER_CARD for state, size in parts.items()}
    names = sorted({name for size in parts.values() for name, _ in size.resources})
    named = {
        (name, state): dict(size.resources).get(name, 0)
        for state, size in parts.items()
        for name in names[:MOST_RESOURCES]
    }
    yield gauge(f"{prefix}_cpus", "CPUs, by what holds them.", cpus, "state")
    yield gauge(f"{prefix}_memory_bytes", "Memory, by what holds it.", memory, "state")
    yield gauge(f"{prefix}_gpus", "GPU cards, by what holds them.", gpus, "state")
    yield gauge(f"{prefix}_resources", "Named resources.", named, "resource", "state")


def total(added: list[Size], less: list[Size]) -> Size:
    cpu_milli = memory_bytes = gpu_milli = 0
    named: dict[str, int] = {}
    for sign, sizes in ((1, added), (-1, less)):
        for size in sizes:
            cpu_milli += sign * size.cpu_milli
            memory_bytes += sign * size.memory_bytes
            gpu_milli += sign * size.gpu_milli
            for name, count in size.resources:
                named[name] = named.get(name, 0) + sign * count
    return Size(cpu_milli, memory_bytes, gpu_milli, 0, tuple(named.items()))
