"""The hash `delays`. Operators and workers write it themselves, and tell the leader."""

from shunter_protocol import codec
from shunter_protocol.messages import DelaysLoaded, DelaysMeasured
from shunter_protocol.redis.link import Link
from shunter_protocol.redis.reads import whole_hash
from shunter_protocol.services import DELAY_RECORDS, DelayRecord, delays_field


def read_delays(link: Link) -> list[DelayRecord]:
    stored = whole_hash(link, link.keys.delays).items()
    return [codec.unpack(DELAY_RECORDS[field.partition(" ")[0]], body) for field, body in stored]


def write_delays(link: Link, record: DelaysLoaded | DelaysMeasured) -> None:
    link.run("delays", delays_field(record), *codec.to_entry(record))
