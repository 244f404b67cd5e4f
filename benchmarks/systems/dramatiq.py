"""Dramatiq, which acknowledges a message after its task has run."""

import dramatiq
import redis
from dramatiq.brokers.redis import RedisBroker

from benchmarks import tally
from benchmarks.systems import System, python_module, redis_url

PIPELINE_LENGTH = 500

broker = RedisBroker(url=redis_url())
dramatiq.set_broker(broker)


@dramatiq.actor
def noop(number: int) -> None:
    tally.record(number)


def _send_pipelined(numbers: range) -> None:
    """`dramatiq.group` takes a round trip per message; a broker on a pipeline doesn't."""
    # This first call asks Redis a question, and the answer is then kept for all brokers.
    broker.do_qsize(noop.queue_name)
    with redis.Redis.from_url(redis_url()).pipeline(transaction=False) as pipeline:
        sender = RedisBroker(client=pipeline)
        for start in range(0, len(numbers), PIPELINE_LENGTH):
            for number in numbers[start : start + PIPELINE_LENGTH]:
                sender.enqueue(noop.message(number))
            pipeline.execute()


SYSTEM = System(
    workers=[python_module(f"dramatiq {__name__} --processes 2 --threads 1")],
    env={"dramatiq_queue_prefetch": "5000", "dramatiq_worker_timeout": "10"},
    submit=noop.send,
    submit_in_bulk=_send_pipelined,
    bulk_count=15_000,
    single_count=4_000,
)
