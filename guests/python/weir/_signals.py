"""What a child raises on purpose. The reason is logged, so keep payloads out of it."""


class Refuse(Exception):
    """The row is bad. From a whole-batch child: something in the batch is."""


class Retry(Exception):
    """Try the row, or the batch, again later."""


class Abort(Exception):
    """End the step with an error, and leave the batch in the source."""


class Stop(Exception):
    """Keep what was emitted, finish the batch, and then end the step cleanly."""
