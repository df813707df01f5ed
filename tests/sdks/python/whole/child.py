"""Takes a whole batch, answers each message as it says, and counts those not refused."""

from dataclasses import dataclass

import weir


@dataclass
class Count:
    rows: int


@weir.child(batch=True, outputs={"copies": str, "counts": Count})
def obey(messages: list[str], out: weir.Emitter[str | Count]) -> None:
    for row, message in enumerate(messages):
        if message != "drop":
            out.emit(row, message)
        match message:
            case "twice":
                out.emit(row, message)
            case "refuse":
                out.refuse(row, "it was told to")
            case "retry":
                out.retry(row, "not yet")
            case "stop":
                out.stop("enough")
            case "invalid":
                raise ValueError("a bad batch")
            case "later":
                raise weir.Retry("not yet")
            case "abort":
                raise weir.Abort("it was told to")
    out.aggregate(Count(sum(it not in ("refuse", "retry") for it in messages)))
