"""Celery with late acknowledgements, without which a crash loses tasks."""

from celery import Celery

from benchmarks import tally
from benchmarks.systems import System, python_module, redis_url

app = Celery(broker=redis_url())
app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True, task_ignore_result=True)


@app.task
def noop(number: int) -> None:
    tally.record(number)


def _send_with_one_producer(numbers: range) -> None:
    """Not `chunks`, which makes many calls one task, with one outcome and one retry."""
    with app.producer_or_acquire() as producer:
        for number in numbers:
            noop.apply_async((number,), producer=producer)


SYSTEM = System(
    # Two solo workers are about twice as fast as one worker with a pool of two.
    workers=[
        python_module(
            f"celery --app {__name__} worker --hostname {name} --pool solo --loglevel WARNING "
            "--prefetch-multiplier 64 --without-gossip --without-mingle --without-heartbeat"
        )
        for name in ("first", "second")
    ],
    submit=noop.delay,
    submit_in_bulk=_send_with_one_producer,
    bulk_count=3_000,
    single_count=2_000,
)
