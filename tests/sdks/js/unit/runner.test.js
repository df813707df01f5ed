import assert from "node:assert/strict";
import { test } from "node:test";

import { child, optional, Timestamp, to } from "../../../../guests/js/src/index.js";
import { run } from "./batch.js";

const text = { message: "string" };

/** @param {(row: { message: string }) => unknown} transform */
const textChild = (transform) => child({ input: text, outputs: { out: text }, transform });

test("a shape converts a document, and says where one does not fit", () => {
  /** @type {unknown[]} */
  const seen = [];
  const order = { at: "timestamp", lines: [{ price: "decimal", count: "integer?" }] };
  const orders = child({
    input: { order },
    outputs: { out: {} },
    transform: (/** @type {{ order: unknown }} */ row) => void seen.push(row.order),
  });
  const at = "1970-01-01T00:00:01Z";
  const documents = [
    { at, lines: [{ price: "1.50", count: 2 }, { price: 3 }], other: true },
    { at, lines: [{ price: "1" }, { price: "1", count: 0.5 }] },
    { at, lines: [{ price: 1.5 }] },
    { at: "yesterday", lines: [] },
    { at },
    [],
  ];
  const { reasons } = run(orders, { order: documents.map((it) => JSON.stringify(it)) });

  const lines = [
    { price: "1.50", count: 2n },
    { price: "3", count: null },
  ];
  assert.deepEqual(seen, [{ at: new Timestamp(1_000_000n), lines, other: true }]);
  assert.deepEqual(reasons, [
    "field `order`: at `lines[1].count`: expected an integer, and got number",
    'field `order`: at `lines[0].price`: expected a decimal number in quotes, as in "12.50"',
    "field `order`: at `at`: expected an RFC 3339 time",
    "field `order`: missing field `lines`",
    "field `order`: expected an object, and got array",
  ]);
});

test("an optional parameter takes its default, and a nested one is named by its path", () => {
  const greeter = child({
    input: text,
    parameters: { greeting: "string?", sites: optional(["string"]) },
    outputs: { out: text },
    transform: (/** @type {unknown} */ _, { greeting = "hello" }) => ({ message: greeting }),
  });
  assert.deepEqual(run(greeter, { message: [""] }).columns, [["hello"]]);
  assert.equal(
    run(greeter, { message: [""] }, { sites: ["a", 1] }).failure,
    "its parameter `sites[1]` does not fit: expected a string, and got number",
  );
});

test("a record is written at once, so a generator may use one object for all", () => {
  const counter = child({
    input: text,
    outputs: { out: { list: "json", bytes: "binary" } },
    *transform() {
      const record = { list: [0], bytes: new Uint8Array(1) };
      for (const code of [97, 98]) {
        record.list[0] = record.bytes[0] = code;
        yield record;
      }
    },
  });
  assert.deepEqual(run(counter, { message: [""] }).columns, [
    ["[97]", "[98]"],
    ["a", "b"],
  ]);
});

test("a field may have the name of a member of every object", () => {
  const fields = { ["__proto__"]: "string", constructor: "string" };
  const copier = child({
    input: fields,
    outputs: { out: { ...fields, toString: "string?" } },
    transform: (/** @type {unknown} */ row) => row,
  });
  const { columns } = run(copier, { ["__proto__"]: ["a"], constructor: ["b"] });
  assert.deepEqual(columns, [["a"], ["b"], [null]]);
});

test("a result that is no fitting record refuses its row alone", () => {
  /** @type {Record<string, unknown>} */
  const results = {
    text: "text",
    half: { message: "\ud83c" },
    empty: {},
    lost: to("other", { message: "" }),
    good: { message: "good" },
  };
  const { columns, reasons } = run(
    textChild(({ message }) => results[message]),
    { message: Object.keys(results) },
  );
  assert.deepEqual(columns, [["good"]]);
  assert.deepEqual(reasons, [
    "expected an object as a record, and got string",
    "field `message`: it holds a lone surrogate, which UTF-8 cannot express",
    "field `message`: it is missing or null, and the output needs a value",
    "a record names no output; use `to(NAME, record)` with one of: `out`",
  ]);
});

test("a promise aborts the step", () => {
  const promiser = textChild((row) => Promise.resolve(row));
  assert.match(run(promiser, { message: [""] }).failure ?? "", /^abort: a child cannot be `async`/);
});

test("a reason holds none of the row's texts, however they are quoted", () => {
  const thrower = textChild((row) => {
    const { message } = row;
    row.message = "changed";
    if (message.startsWith("{")) throw new Error(`no user ${JSON.parse(message).user}`);
    throw new RangeError(`${message} ${JSON.stringify(message)} ${encodeURIComponent(message)}`);
  });
  assert.deepEqual(
    run(thrower, { message: ['a "secret"', '{"user": "Åse Berg"}', "abc"] }).reasons,
    [
      'RangeError: <message> "<message>" <message>',
      "Error: no user <message>",
      'RangeError: abc "abc" abc',
    ],
  );
});

test("a definition that cannot work says what to write", () => {
  const good = { input: text, outputs: { out: text }, transform() {} };
  /** @type {[object, RegExp][]} */
  const mistakes = [
    [{ input: { message: "text" } }, /`input.message` has no known type/],
    [{ input: undefined }, /`input` must map names to types/],
    [{ outputs: text }, /`outputs` must map names to fields/],
    [{ output: {} }, /a child has no `output`/],
    [{ parameters: { key: ["binary"] } }, /`parameters.key\[0\]` is read from JSON/],
    [{ async transform() {} }, /cannot be `async`/],
  ];
  for (const [change, message] of mistakes)
    assert.throws(() => child({ ...good, ...change }), message);
  assert.throws(
    () =>
      child.batch({
        ...good,
        *transform() {
          yield;
        },
      }),
    /cannot `yield`/,
  );
});
