"""The packing policy: the worker and cards that are left fullest."""

from shunter_protocol.shape import Shape
from shunter_scheduler.core.cluster.room import Room
from shunter_scheduler.core.cluster.workers import Worker
from shunter_scheduler.core.placement.rules.rule import Fit, Policy


class Packing(Policy):
    name = "packing"

    def fit(self, shape: Shape, worker: Worker, room: Room) -> Fit:
        cards = room.cards_for(shape.size)
        cards.sort(key=lambda card: (room.card_milli[card], room.card_bytes[card]))
        cost = (sum(room.card_milli), room.cpu_milli, room.memory_bytes)
        return cost, tuple(sorted(cards[: shape.size.card_count]))

    def praise(self, shape: Shape, worker: Worker) -> str:
        return "tightest fit"
