"""Dramatiq, which acknowledges a message after its task has run."""

import time
from functools import partial

import dramatiq
import redis
from dramatiq.brokers.redis import RedisBroker

from benchmarks import sizes, tally
from benchmarks.systems import SLEEP_S, System, Work, python_module, redis_url

PIPELINE_LENGTH = 500

broker = RedisBroker(url=redis_url())
dramatiq.set_broker(broker)


@dramatiq.actor
def noop(number: int) -> None:
    tally.record(number)


@dramatiq.actor
def sleeper(number: int) -> None:
    """An async actor would hold a thread all the same."""
    time.sleep(SLEEP_S)
    tally.record(number)


SIZED = {
    kind: dramatiq.actor(sizes.run, actor_name=kind.name, queue_name=kind.name, priority=place)
    for place, kind in enumerate((sizes.HEAVY, sizes.LIGHT))
}


def _send_pipelined(actor: dramatiq.Actor, numbers: range) -> None:
    """`dramatiq.group` takes a round trip per message; a broker on a pipeline doesn't."""
    # This first call asks Redis a question, and the answer is then kept for all brokers.
    broker.do_qsize(actor.queue_name)
    with redis.Redis.from_url(redis_url()).pipeline(transaction=False) as pipeline:
        sender = RedisBroker(client=pipeline)
        for start in range(0, len(numbers), PIPELINE_LENGTH):
            for number in numbers[start : start + PIPELINE_LENGTH]:
                sender.enqueue(actor.message(number))
            pipeline.execute()


def _worker(settings: str, prefetch: int) -> list[str]:
    variables = [f"dramatiq_queue_prefetch={prefetch}", "dramatiq_worker_timeout=10"]
    return ["env", *variables, *python_module(f"dramatiq {__name__} {settings}")]


def _split(heavy: int, light: int) -> Work:
    def send(numbers: range) -> None:
        for number in numbers:
            SIZED[sizes.kind_of(number)].send(number)

    workers = [
        _worker(f"--processes 1 --threads {size} --queues {queues}", 2 * size)
        for queues, size in [("heavy light", heavy), ("light", light)]
        if size
    ]
    return Work(workers, send)


SYSTEM = System(
    workers=[_worker("--processes 2 --threads 1 --queues default", 5000)],
    submit=noop.send,
    submit_in_bulk=partial(_send_pipelined, noop),
    bulk_count=15_000,
    single_count=4_000,
    sleepers=Work(
        [_worker("--processes 2 --threads 200 --queues default", 1000)],
        partial(_send_pipelined, sleeper),
    ),
    sized=[_split(*split) for split in sizes.SPLITS],
)
