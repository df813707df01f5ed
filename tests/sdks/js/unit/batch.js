// Runs a child in Node as the sandbox would, on columns of text.

import assert from "node:assert/strict";

import { signatureOf } from "../../../../guests/js/src/child.js";
import { pack } from "../../../../guests/js/src/runner/pack.js";
import { Runner } from "../../../../guests/js/src/runner/runner.js";
import { isSet, unpack } from "../../../../guests/js/src/runner/unpack.js";

/**
 * @param {unknown} child
 * @param {Record<string, (string | null)[]>} columns
 * @param {object} parameters
 */
export function run(child, columns, parameters = {}) {
  const runner = new Runner(signatureOf(child), {});
  const input = Object.keys(columns).map((name) => /** @type {const} */ ({ name, type: "string" }));
  const started = runner.init({ parameters: JSON.stringify(parameters), input });
  if (started.tag === "err") return { failure: started.val };

  const cells = Object.values(columns);
  const batch = { rows: cells[0].length, columns: cells.map((it) => pack("string", it)) };
  const { tag, val } = runner.transform(batch);
  if (tag === "err") return { failure: `${val.tag}: ${val.val}` };

  assert.equal(val.outputs.length, started.val.length);
  const { rows, columns: written } = val.outputs[0].records;
  return {
    columns: written.map(({ values, present }) =>
      Array.from(unpack(values, rows, true), (it, row) =>
        !present || isSet(present, row) ? it : null,
      ),
    ),
    reasons: val.refused.map(({ reason }) => reason),
  };
}
