"""Takes the next queue in order, finds it a slot, and assumes a stage there."""

from collections.abc import Callable
from dataclasses import dataclass

from shunter_protocol.messages import Bundle, Stage
from shunter_protocol.shape import Shape
from shunter_scheduler.core.blocked import Blocked
from shunter_scheduler.core.cluster.slots import Slot, SlotPool
from shunter_scheduler.core.cluster.stages import Stages
from shunter_scheduler.core.cluster.warmth import Warmth
from shunter_scheduler.core.cluster.workers import Cluster
from shunter_scheduler.core.health import Health
from shunter_scheduler.core.placement.placer import Placement, Placer
from shunter_scheduler.core.preemption import Preemption
from shunter_scheduler.core.queueing.limits import Allowance, Limits
from shunter_scheduler.core.queueing.order import FairOrder
from shunter_scheduler.core.queueing.queue import Queue
from shunter_scheduler.core.queueing.queues import Queues
from shunter_scheduler.core.queueing.usage import MOST_STAGE_TASKS, Usage

# These bound one commit.
STAGES_PER_CYCLE = 200
TASKS_PER_CYCLE = 4096


@dataclass
class Dispatcher:
    cluster: Cluster
    placer: Placer
    slots: SlotPool
    stages: Stages
    queues: Queues
    order: FairOrder
    usage: Usage
    blocked: Blocked
    health: Health
    warmth: Warmth
    limits: Limits
    preemption: Preemption
    new_id: Callable[[], str]

    def run(self, now: int) -> bool:
        """True if it stopped with work that might still be placed."""
        tasks = 0
        for _ in range(STAGES_PER_CYCLE):
            # Inside the loop, because giving up a kept worker frees room.
            for shape in self.placer.woken():
                self.order.wake(shape)
                self.blocked.woke(shape)
            if (queue := self.order.next()) is None:
                return False
            if (allowance := self.limits.allowance(queue, now)) is None:
                self.blocked.is_not_blocked(queue.shape)
                continue
            if (front := queue.front) is None:
                # Going on without it would let others jump the order. The page is a cycle away.
                self.queues.read_ahead(queue)
                return True
            if found := self._find_slot(queue, front, now):
                tasks += self._assume(queue, front, *found, allowance, now)
            else:
                self.order.sleep(queue)
                self.blocked.slept(queue.shape, now)
            if tasks >= TASKS_PER_CYCLE:
                break
        return True

    def _find_slot(self, queue: Queue, front: Bundle, now: int) -> tuple[Slot, str] | None:
        lanes = 1 if front.alone else queue.options.concurrency
        if lanes > 1:
            for slot in self.slots.with_free_lanes(queue.shape, lanes):
                worker = self.cluster.workers.get(slot.worker)
                # A slot that is topped up for ever would never leave its room to others.
                is_closing = worker is None or worker.draining or worker.set_aside or worker.kept
                if not is_closing and not self.preemption.is_ending(slot.stages):
                    return slot, "it had a slot to share"
        placement = self._place(queue.shape, front, now)
        if placement is None and self.blocked.gives_way_to(queue.shape, now):
            placement = self._place(queue.shape, front, now)
        if placement is None:
            return None
        slot = self.slots.occupy(placement.worker, queue.shape, placement.cards, lanes)
        return slot, placement.why

    def _place(self, shape: Shape, front: Bundle, now: int) -> Placement | None:
        avoid, favour = front.avoid, front.favour
        if not favour and not front.options.uses:
            return self.placer.place(shape, avoid=avoid)
        why = "its last attempt ran there" if front.attempt else "its parent ran there"
        earlier = self.cluster.named(favour) if front.attempt else []
        if favour == avoid or any(self.health.is_suspect(w.info.id, shape.task) for w in earlier):
            avoid, favour = favour, ""
        warm = [
            each for each in self.warmth.with_room(front.options, now) if each[0].info.name != avoid
        ]
        if warm and favour not in (worker.info.name for worker, _ in warm):
            favour, why = warm[0][0].info.name, "its set-up is warm there"
        placement = self.placer.place(shape, avoid=avoid, favour=favour)
        if placement and self.cluster.workers[placement.worker].info.name == favour:
            cards = (cards for worker, cards in warm if worker.info.id == placement.worker)
            return Placement(placement.worker, next(cards, placement.cards), why)
        return placement

    def _assume(
        self, queue: Queue, front: Bundle, slot: Slot, why: str, allowance: Allowance, now: int
    ) -> int:
        options = front.options
        estimate_us, most = self.usage.estimate(queue.task, options.share)
        if front.alone or front.bulky or options.at_most_once:
            most = 1
        elif slot.lanes > 1:
            most = min(slot.lanes - slot.tasks, allowance.running, MOST_STAGE_TASKS)
        elif self.health.is_failing(slot.worker):
            most = 1
        bundle = self.queues.take(queue, min(most, allowance.starts), now)
        if options.is_limited:
            self.limits.started(queue, len(bundle.ids), now)
        if cost := self.usage.share(options) * estimate_us * len(bundle.ids):
            self.order.charge(options, cost)
        self.blocked.placed(queue.shape)
        stage = Stage(self.new_id(), queue.task, bundle, slot.worker, slot.id, slot.cards, why, now)
        self.stages.assume(stage, slot, now).estimate_us = estimate_us
        return len(bundle.ids)
