// Keeps every type of field, and answers each row as tests/sdks/keyed/README.md says.

import { Abort, type Context, keyed, Refuse, Retry, type Row, stop, Timestamp, to } from "weir";

const values = {
  flag: "boolean?",
  count: "integer?",
  ratio: "number?",
  when: "timestamp?",
  price: "decimal?",
  "full name": "string?",
  bytes: "binary?",
  extra: "json?",
  tags: "pairs?",
} as const;

const NO_VALUES: Row<typeof values> = {
  flag: null,
  count: null,
  ratio: null,
  when: null,
  price: null,
  "full name": null,
  bytes: null,
  extra: null,
  tags: null,
};

const state = { clicks: "integer", trail: "string", every: "integer?", ...values } as const;

export default keyed({
  input: {
    user: "string?",
    site: "integer?",
    at: "timestamp?",
    order: "string?",
    mark: "string?",
    ...values,
  },
  parameters: { step: "integer" },
  outputs: {
    notes: {
      event: "string",
      key: "string",
      time: "timestamp",
      start: "timestamp?",
      end: "timestamp?",
      clicks: "integer",
      trail: "string",
    },
    values,
  },
  state,
  defaults: { clicks: 0n, trail: ">", every: null, ...NO_VALUES },

  onRow(row, ctx, { step }) {
    this.clicks += step;
    this.trail += row.mark ?? "";
    switch (row.order) {
      case "note":
        return note("row", this, ctx);
      case "window":
        return note("row", this, ctx, true);
      case "keep":
        for (const name of Object.keys(values)) Reflect.set(this, name, Reflect.get(row, name));
        return;
      case "show":
        return [note("row", this, ctx), to("values", this)];
      case "timer":
        this.every = row.count;
        return ctx.setTimer(whenOf(row));
      case "cancel":
        return ctx.cancelTimer();
      case "clear":
        ctx.clear();
        return note("row", this, ctx);
      case "restart":
        ctx.clear();
        return ctx.setTimer(whenOf(row));
      case "refuse":
        throw new Refuse("it was told to");
      case "retry":
        throw new Retry("not yet");
      case "abort":
        throw new Abort("it was told to");
      case "stop":
        return stop("enough", note("row", this, ctx));
    }
  },

  onTimer(ctx) {
    if (this.every !== null) {
      if (this.every < 0n) ctx.clear();
      else ctx.setTimer(new Timestamp(ctx.time.micros + this.every * 1_000_000n));
    }
    return note("timer", this, ctx);
  },

  onClose(ctx) {
    return note("close", this, ctx, true);
  },

  merge(other) {
    this.clicks += other.clicks;
    this.trail += other.trail;
  },
});

function whenOf({ when }: Row<typeof values>) {
  if (when === null) throw new Refuse("it has no `when`");
  return when;
}

function note(
  event: string,
  { clicks, trail }: Row<typeof state>,
  ctx: Context,
  hasWindow = false,
) {
  const window = hasWindow ? { start: ctx.start, end: ctx.end } : {};
  const key = [ctx.key ?? []].flat().join("/");
  return to("notes", { event, key, time: ctx.time, ...window, clicks, trail });
}
