// Gets a whole batch, and answers each row as its `message` says.

import { Abort, child, Retry, to } from "weir";

export default child.batch({
  input: { message: "string" },
  outputs: { copies: { message: "string" }, counts: { rows: "integer" } },

  transform(rows, out) {
    for (const [index, row] of rows.entries()) {
      const { message } = row;
      if (message !== "drop") out.emit(index, to("copies", row));
      if (message === "twice") out.emit(index, to("copies", row));
      if (message === "refuse") out.refuse(index, "it was told to");
      if (message === "retry") out.retry(index, "not yet");
      if (message === "stop") out.stop("enough");
      if (message === "invalid") throw new Error("a bad batch");
      if (message === "later") throw new Retry("not yet");
      if (message === "abort") throw new Abort("it was told to");
    }
    const kept = rows.filter(({ message }) => message !== "refuse" && message !== "retry");
    out.aggregate(to("counts", { rows: kept.length }));
  },
});
