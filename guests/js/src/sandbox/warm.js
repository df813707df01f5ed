// Runs a small child before the snapshot. The engine compiles a built-in or a pattern at its first
// use, which would otherwise be repeated in every instance.

import { child, signatureOf } from "../child.js";
import { current, WHOLE_BATCH } from "../digits.js";
import { pack } from "../runner/pack.js";
import { Runner } from "../runner/runner.js";

const fields = { id: "integer", ratio: "number?", name: "string", extra: "json" };
const copier = child({
  input: fields,
  outputs: { rows: fields },
  transform: (/** @type {object} */ row) => row,
});

const runner = new Runner(signatureOf(copier), {});
runner.init({ parameters: "{}", input: runner.input.fields });
runner.transform({
  rows: 2,
  columns: [
    pack("integer", [1n, 2n]),
    pack("number", [0.5, null]),
    pack("string", ["a", "b"]),
    pack("json", ['{"count":1}', '{"price":19.5}']),
  ],
});
current.row = WHOLE_BATCH;
