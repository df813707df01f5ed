// `tsc` runs this test: the types that the SDK infers, and the mistakes that it catches.

import { child, http, type Json, optional, type Pairs, stop, type Timestamp, to } from "weir";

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
