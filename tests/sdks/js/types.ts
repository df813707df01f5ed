// `tsc` runs this test: the types that the SDK infers, and the mistakes that it catches.

import {
  child,
  Context,
  http,
  type Json,
  keyed,
  optional,
  type Pairs,
  stop,
  type Timestamp,
  to,
} from "weir";

type Same<A, B> = [A] extends [B] ? ([B] extends [A] ? unknown : never) : never;

declare function has<Expected>(): <Actual>(
  value: Actual & (0 extends 1 & Actual ? never : Same<Actual, Expected>),
) => void;

child({
  input: {
    count: "integer",
    at: "timestamp?",
    tags: "pairs",
    extra: "json",
    order: { lines: [{ price: "decimal", note: "string?" }], gift: optional({ to: "string" }) },
  },
  parameters: { limit: "number?", sites: ["string"] },
  outputs: {},
  transform(row, { limit = 90, sites }) {
    has<bigint>()(row.count);
    has<Timestamp | null>()(row.at);
    has<Pairs>()(row.tags);
    has<Json>()(row.extra);
    has<{ price: string; note: string | null }[]>()(row.order.lines);
    has<{ to: string } | null>()(row.order.gift);
    has<number>()(limit);
    has<string[]>()(sites);
    has<bigint[]>()(http.get("").json(["integer"]));
    // @ts-expect-error It is not declared.
    has<unknown>()(row.other);
  },
});

const input = { sensor: "string" } as const;
const one = {
  alerts: { sensor: "string", count: "integer?", list: optional(["number"]) },
} as const;
const two = { ...one, totals: { sum: "number" } } as const;

child({ input, outputs: one, transform: (row) => [row, null, { ...row, count: 1, list: [1] }] });
child({ input, outputs: one, transform: (row) => stop("enough", to("alerts", row)) });
child({ input, outputs: one, transform: () => stop("enough") });
child({
  input,
  outputs: two,
  *transform(row) {
    yield to("alerts", row);
    yield to("totals", { sum: 1 });
  },
});
child.batch({
  input,
  outputs: two,
  transform(rows, out) {
    has<{ sensor: string }[]>()(rows);
    out.aggregate(to("totals", { sum: rows.length }));
    // @ts-expect-error The record is another output's.
    out.emit(0, to("totals", rows[0]));
  },
});

// @ts-expect-error There is no such type.
child({ input: { sensor: "text" }, outputs: one, transform: () => null });
// @ts-expect-error A field is missing.
child({ input, outputs: one, transform: () => ({ count: 1n }) });
// @ts-expect-error A field has the wrong type.
child({ input, outputs: one, transform: () => ({ sensor: 1 }) });
// @ts-expect-error A text is no record.
child({ input, outputs: one, transform: (row) => row.sensor });
// @ts-expect-error It must choose an output.
child({ input, outputs: two, transform: (row) => row });
// @ts-expect-error There is no such output.
child({ input, outputs: two, transform: (row) => to("alarms", row) });
// @ts-expect-error It cannot be async.
child({ input, outputs: one, transform: async (row) => row });
// @ts-expect-error A whole-batch child returns nothing.
child.batch({ input, outputs: one, transform: (rows) => rows });

const counting = { state: { count: "integer" }, defaults: { count: 0n } } as const;

const sessions = keyed({
  input,
  parameters: { step: "integer" },
  outputs: two,
  state: { count: "integer", last: "timestamp?", seen: ["string"] },
  defaults: { count: 0n, last: null, seen: [] },
  onRow(row, ctx, { step }) {
    has<string>()(row.sensor);
    has<Timestamp | null>()(this.last);
    this.count += step;
    this.seen.push(row.sensor);
    ctx.setTimer(new Date());
    // @ts-expect-error It is no field of the state.
    this.other = 1;
    // @ts-expect-error An integer is a bigint.
    this.count = 1;
  },
  *onClose({ key, end }: Context<string>) {
    has<string>()(key);
    has<Timestamp>()(end);
    yield to("alerts", { sensor: key, count: this.count });
  },
  onTimer: () => stop("enough"),
  merge(other) {
    has<string[]>()(other.seen);
  },
});
const session = sessions.create();
session.onRow({ sensor: "pump" }, new Context({ key: "pump" }), { step: 1n });
session.merge(sessions.create());
has<bigint>()(session.count);
keyed({ input, outputs: one, ...counting, onRow: (row) => row })
  .create()
  .onRow({ sensor: "pump" }, new Context());

// @ts-expect-error Every field needs a default.
keyed({ input, outputs: one, ...counting, defaults: {}, onRow() {} });
// @ts-expect-error A default has the wrong type.
keyed({ input, outputs: one, ...counting, defaults: { count: 0 }, onRow() {} });
// @ts-expect-error It needs `onRow`.
keyed({ input, outputs: one, ...counting });
// @ts-expect-error A field is missing.
keyed({ input, outputs: one, ...counting, onRow() {}, onClose: () => ({ count: 1n }) });
// @ts-expect-error There is no such method.
keyed({ input, outputs: one, ...counting, onRow() {}, onEnd() {} });
