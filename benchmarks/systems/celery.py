"""Celery with late acknowledgements, without which a crash loses tasks."""

from celery import Celery

from benchmarks import sizes, tally
from benchmarks.systems import System, Work, python_module, redis_url

app = Celery(broker=redis_url())
app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True, task_ignore_result=True)
app.conf.broker_transport_options = {"queue_order_strategy": "priority"}


@app.task
def noop(number: int) -> None:
    tally.record(number)


sized = app.task(sizes.run)


def _worker(name: str, settings: str) -> list[str]:
    return python_module(
        f"celery --app {__name__} worker --hostname {name} {settings} --loglevel WARNING "
        "--without-gossip --without-mingle --without-heartbeat"
    )


def _split(heavy: int, light: int) -> Work:
    def send(numbers: range) -> None:
        for number in numbers:
            sized.apply_async((number,), queue=sizes.kind_of(number).name)

    pools = [("heavy,light", heavy), ("light", light)]
    workers = [
        _worker(f"w{n}", f"--queues {queues} --concurrency {size} --prefetch-multiplier 1")
        for n, (queues, size) in enumerate(pools)
        if size
    ]
    return Work(workers, send)


def _send_with_one_producer(numbers: range) -> None:
    """Not `chunks`, which makes many calls one task, with one outcome and one retry."""
    with app.producer_or_acquire() as producer:
        for number in numbers:
            noop.apply_async((number,), producer=producer)


SYSTEM = System(
    # Two solo workers are about twice as fast as one worker with a pool of two.
    workers=[_worker(name, "--pool solo --prefetch-multiplier 64") for name in ("first", "second")],
    submit=noop.delay,
    submit_in_bulk=_send_with_one_producer,
    bulk_count=3_000,
    single_count=2_000,
    sized=[_split(*split) for split in sizes.SPLITS],
)
