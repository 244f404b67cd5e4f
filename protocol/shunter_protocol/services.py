"""What the processes agree on about services and delays."""

from shunter_protocol.messages import DelaysLoaded, DelaysMeasured
from shunter_protocol.records import SiteSeen

# With on_disconnect="stop", a worker ends the service this long after sending the last renewal
# that was answered. The scheduler waits longer than that before it starts it elsewhere.
FENCE_MS = 3000

DelayRecord = DelaysLoaded | DelaysMeasured | SiteSeen
DELAY_RECORDS: dict[str, type[DelayRecord]] = {
    "loaded": DelaysLoaded,
    "measured": DelaysMeasured,
    "site": SiteSeen,
}


def service_of(run: str) -> str:
    """Each start of a service is a task, whose id is the service's, "@", and a unique part."""
    return run.rpartition("@")[0]


def delays_field(record: DelayRecord) -> str:
    """Where the record is kept in the hash `delays`."""
    if isinstance(record, DelaysLoaded):
        return "loaded"
    return f"site {record.worker}" if isinstance(record, SiteSeen) else f"measured {record.origin}"
