"""All queues: keeps their order and their stored form in step with their contents."""

from collections.abc import Callable

from shunter_protocol.options import queue_id
from shunter_protocol.records import Bundle, QueueRecord
from shunter_scheduler.core.commands import Command, DropQueue
from shunter_scheduler.core.events import PagesChecked, PagesRead
from shunter_scheduler.core.placement.placer import Placer
from shunter_scheduler.core.queueing.order import FairOrder
from shunter_scheduler.core.queueing.queue import Queue


class Queues:
    def __init__(self, order: FairOrder, placer: Placer, out: list[Command]) -> None:
        self.by_id: dict[str, Queue] = {}
        self.on_new: Callable[[Queue, int], None] = lambda queue, now: None
        self._order = order
        self._placer = placer
        self._out = out
        self._changed: dict[str, Queue] = {}
        self._to_read: dict[str, Queue] = {}
        self._to_check: dict[str, Queue] = {}

    def restore(self, record: QueueRecord, now: int) -> None:
        queue = self.by_id[record.id] = Queue(record, is_stored=True)
        self._placer.arrived(queue.shape, record.length)
        self._order.add(queue, now)
        self.on_new(queue, now)

    def append(self, task: str, bundle: Bundle, now: int) -> None:
        queue = self._queue_for(task, bundle, now)
        queue.append(bundle)
        self._placer.arrived(queue.shape, len(bundle.ids))
        self._refile(queue, now)

    def put_back(self, task: str, bundle: Bundle, now: int) -> None:
        queue = self._queue_for(task, bundle, now)
        queue.put_back(bundle)
        self._refile(queue, now)

    def take(self, queue: Queue, most: int, now: int) -> Bundle:
        bundle = queue.take(most)
        self.read_ahead(queue)
        self._refile(queue, now)
        return bundle

    def set_held(self, queue: Queue, is_held: bool, now: int) -> None:
        queue.is_held = is_held
        self._reorder(queue, now)

    def read_ahead(self, queue: Queue) -> None:
        self._to_read[queue.id] = queue

    def cancelled(self, queue_id: str, count: int) -> None:
        if queue := self.by_id.get(queue_id):
            queue.note_cancelled(count)
            self._to_check[queue_id] = queue

    def pages_read(self, read: PagesRead, now: int) -> None:
        queue = self.by_id[read.queue]
        queue.pages_read(read)
        self._refile(queue, now)

    def pages_checked(self, checked: PagesChecked, now: int) -> None:
        queue = self._to_check[checked.queue] = self.by_id[checked.queue]
        queue.pages_checked(checked)
        self._refile(queue, now)

    def save(self) -> None:
        """A task that arrives and is placed within one cycle is never written to a queue."""
        for queue in self._changed.values():
            if queue.record.length:
                self._out.append(queue.save())
                continue
            del self.by_id[queue.id]
            if queue.is_stored:
                self._out.append(DropQueue(queue.id))
        # Checks come after reads, whose pages would otherwise bring back what they removed.
        reads = [queue.next_read() for queue in self._to_read.values() if queue.record.length]
        reads += [queue.next_check() for queue in self._to_check.values() if queue.record.length]
        self._out += filter(None, reads)
        self._changed, self._to_read, self._to_check = {}, {}, {}

    def _queue_for(self, task: str, bundle: Bundle, now: int) -> Queue:
        identity = queue_id(task, bundle.options)
        if (queue := self.by_id.get(identity)) is None:
            record = QueueRecord(identity, task, bundle.options)
            queue = self.by_id[identity] = Queue(record, is_stored=False)
            self.on_new(queue, now)
        return queue

    def _refile(self, queue: Queue, now: int) -> None:
        self._changed[queue.id] = queue
        self._reorder(queue, now)

    def _reorder(self, queue: Queue, now: int) -> None:
        belongs = queue.record.length and not queue.is_held
        if queue not in self._order:
            if belongs:
                self._order.add(queue, now)
        elif belongs:
            self._order.moved_up(queue)
        else:
            self._order.remove(queue, now)
            if not self._order.has(queue.shape):
                self._placer.forget(queue.shape)
