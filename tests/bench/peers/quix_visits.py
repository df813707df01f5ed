"""Counts each user's clicks in Quix Streams.

`python quix_visits.py key|partition windows|sessions BROKERS IN OUT GROUP`
"""

import gc
import sys
from typing import Any

from quixstreams import Application
from quixstreams.dataframe.windows import Count

# A window's size, and a session's gap.
MINUTE_MS = 60_000
LATENESS_MS = 5_000


def main(closing_strategy: str, kind: str, route: list[str]) -> None:
    brokers, source, sink, group = route
    app = Application(
        broker_address=brokers,
        consumer_group=group,
        auto_offset_reset="earliest",
        processing_guarantee="at-least-once",
        state_dir="state",
        use_changelog_topics=True,
        loglevel="ERROR",
        broker_availability_timeout=0,
        consumer_extra_config={"fetch.queue.backoff.ms": 10, "isolation.level": "read_committed"},
        producer_extra_config={"acks": "all", "enable.idempotence": True, "linger.ms": 20},
    )
    clicks = app.dataframe(app.topic(source, timestamp_extractor=lambda click, *_: click["at"]))
    if kind == "sessions":
        # Here a click exactly one gap after the last still joins its session, and a session ends a
        # millisecond after its last click. In Weir it ends, exclusively, one gap after it.
        windows, extra_ms = clicks.session_window(MINUTE_MS - 1, LATENESS_MS), MINUTE_MS - 1
    else:
        windows, extra_ms = clicks.tumbling_window(MINUTE_MS, LATENESS_MS), 0

    def total(window: dict[str, Any], key: bytes, *_: object) -> dict[str, Any]:
        window["user"] = key.decode()
        window["end"] += extra_ms
        return window

    counts = windows.agg(clicks=Count()).final(closing_strategy)
    counts.apply(total, metadata=True).to_topic(app.topic(sink))
    gc.disable()
    app.run()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
