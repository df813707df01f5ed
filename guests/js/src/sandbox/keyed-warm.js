// Runs a small keyed child before the snapshot, as `warm.js` does with a plain one.

import { current, WHOLE_BATCH } from "../digits.js";
import { keyed, keyedSignatureOf } from "../keyed/keyed.js";
import { KeyedRunner } from "../keyed/runner.js";
import { pack } from "../runner/pack.js";

const counter = keyed({
  input: { name: "string" },
  outputs: { totals: { name: "string", end: "timestamp", count: "integer" } },
  state: { count: "integer", extra: "json" },
  defaults: { count: 0n, extra: [19.5] },
  /** @this {{ count: bigint }} */
  onRow() {
    this.count++;
  },
  /**
   * @this {{ count: bigint }}
   * @param {import("../../weir.js").Context} context
   */
  onClose({ key, end }) {
    return { name: key, end, count: this.count };
  },
});

const runner = new KeyedRunner(keyedSignatureOf(counter), {});
const { fields } = runner.input;
runner.init({ parameters: "{}", input: fields, key: fields, windows: "fixed" });
const names = { rows: 2, columns: [pack("string", ["a", "b"])] };
const times = new BigInt64Array(3);
runner.transform({
  rows: names,
  keys: names,
  states: { slots: Uint32Array.of(0), values: runner.defaults, timers: pack("timestamp", [null]) },
  // A row for each key, and then the end of the first key's window.
  events: {
    kinds: Uint8Array.of(0, 0, 3),
    slots: Uint32Array.of(0, 1, 0),
    operands: Uint32Array.of(0, 1, 0),
    times,
    starts: times,
    ends: times,
  },
});
current.row = WHOLE_BATCH;
