// Seeded tests of what is decoded by column, and of the code that is generated for each child.

import assert from "node:assert/strict";
import { Buffer, isUtf8 } from "node:buffer";
import { test } from "node:test";

import { signatureOf } from "../../../../guests/js/src/child.js";
import { child, optional, Refuse } from "../../../../guests/js/src/index.js";
import { pack } from "../../../../guests/js/src/runner/pack.js";
import { Runner } from "../../../../guests/js/src/runner/runner.js";
import { unpack } from "../../../../guests/js/src/runner/unpack.js";
import { run } from "./batch.js";

/** @typedef {{ message: string }} Row */

const text = { message: "string" };

/**
 * Returns a function that picks an item, in the same order for the same seed.
 * @param {number} seed
 * @returns {<T>(items: T[]) => T}
 */
function pickerOf(seed) {
  return (items) => items[(seed = (seed * 48271) % 0x7fff_ffff) % items.length];
}

/** @param {number} count */
const indices = (count) => Array.from({ length: count }, (_, at) => String(at));

test("a column of text gives what each item would alone", () => {
  const pick = pickerOf(1);
  const plain = ["", "", "a", "pump", "Åse", "🌊", "\ufeff"].map((it) => Buffer.from(it));
  // The halves of `Å` are UTF-8 together, and not apart.
  const odd = [[0], [0xff], [0xc3], [0x85], Array(9000).fill(97)].map((it) => Buffer.from(it));
  for (let round = 0; round < 500; round++) {
    const parts = pick([plain, [...plain, pick(odd)], odd]);
    const items = indices(pick([0, 1, 2, 3, 9])).map(() =>
      Buffer.concat([pick(parts), pick(parts)]),
    );
    const { values } = pack("binary", items);
    assert.deepEqual(
      unpack(values, items.length, true),
      items.map((item) => (isUtf8(item) ? item.toString() : new Uint8Array(item))),
    );
  }
});

test("a record gives the same columns and reasons alone, in an array and from a whole batch", () => {
  const pick = pickerOf(2);
  const outputs = { out: { count: "integer", name: "string?", ratio: "number", flag: "boolean" } };
  for (let round = 0; round < 50; round++) {
    const message = indices(20);
    const records = message.map(() =>
      pick([
        null,
        {
          count: pick([1n, -7n, 3, 0.5, 2n ** 63n, "1"]),
          name: pick(["", "pump", "Åse", null, undefined, "\ud83c"]),
          ratio: pick([0.5, -0, NaN, 1n]),
          flag: pick([true, false, true, 0]),
        },
      ]),
    );
    const recordOf = (/** @type {Row} */ row) => records[Number(row.message)];
    const [alone, listed, whole] = [
      child({ input: text, outputs, transform: recordOf }),
      child({ input: text, outputs, transform: (/** @type {Row} */ row) => [recordOf(row)] }),
      child.batch({
        input: text,
        outputs,
        /** @type {(rows: Row[], out: { emit(row: number, record: unknown): void }) => void} */
        transform: (rows, out) => rows.forEach((row, at) => out.emit(at, recordOf(row))),
      }),
    ].map((it) => run(it, { message }));
    assert.deepEqual(alone, listed);
    assert.deepEqual(alone, whole);
  }
});

test("an integer may take all 64 bits, and no more", () => {
  const parser = child({
    input: text,
    outputs: { out: { value: "integer" } },
    transform: (/** @type {Row} */ { message }) => ({ value: BigInt(message) }),
  });
  const [least, greatest] = [-(2n ** 63n), 2n ** 63n - 1n];
  const message = [least - 1n, least, greatest, greatest + 1n].map(String);
  assert.deepEqual(run(parser, { message }), {
    columns: [[least, greatest]],
    reasons: Array(2).fill("field `value`: it does not fit in 64 bits"),
  });
});

test("one object may serve every row, among rows that fan out, fail or are filtered", () => {
  const pick = pickerOf(3);
  const record = { message: "" };
  for (let round = 0; round < 50; round++) {
    const orders = indices(12).map(() => pick(["copy", "copy", "fan", "drop", "late"]));
    /** @param {Row} row */
    function* fan({ message }) {
      for (const copy of "abc") yield Object.assign(record, { message: message + copy });
      if (orders[Number(message)] === "late") throw new Refuse("late");
    }
    const reuser = child({
      input: text,
      outputs: { out: text },
      transform(/** @type {Row} */ row) {
        const order = orders[Number(row.message)];
        Object.assign(record, row);
        return order === "copy" ? record : order === "drop" ? null : fan(row);
      },
    });
    const expected = orders.flatMap((order, row) =>
      order === "copy" ? `${row}` : order === "fan" ? [`${row}a`, `${row}b`, `${row}c`] : [],
    );
    assert.deepEqual(run(reuser, { message: indices(12) }).columns, [expected]);
  }
});

test("a field's name is never code", () => {
  const names = ['"]; throw 1; //', "`${row}`", "\\", "a\nb\u2028", "*/", "row", "input0", "7"];
  for (const name of names) {
    const fields = { [name]: "string" };
    const transform = (/** @type {object} */ row) => row;
    const copier = child({ input: fields, outputs: { [name]: fields }, transform });
    assert.deepEqual(run(copier, { [name]: ["a"] }).columns, [["a"]]);
  }
});

test("a child declares the names and types of its input, unless it reads nothing", () => {
  const declared = (/** @type {object} */ input) =>
    new Runner(signatureOf(child({ input, outputs: {}, transform() {} })), {}).input.declare();
  assert.deepEqual(
    declared({ id: "integer", "full name": "string?", tags: optional(["string"]) }),
    [
      { name: "id", type: "integer" },
      { name: "full name", type: "string" },
      { name: "tags", type: "json" },
    ],
  );
  assert.equal(declared({}), undefined);
});
