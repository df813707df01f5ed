// Runs a keyed child in Node as the sandbox would, on three slots and rows of one text.

/** @import { FieldType } from "weir" */
/** @import { Setup, States } from "../../../../guests/js/src/keyed/contract.js" */
/** @import { Batch } from "../../../../guests/js/src/runner/contract.js" */

import { keyedSignatureOf } from "../../../../guests/js/src/keyed/keyed.js";
import { KeyedRunner } from "../../../../guests/js/src/keyed/runner.js";
import { pack } from "../../../../guests/js/src/runner/pack.js";
import { isSet, unpack } from "../../../../guests/js/src/runner/unpack.js";

export const [ROW, TIMER, MERGE, CLOSE] = [0, 1, 2, 3];

/**
 * @typedef {object} Options
 * @property {Setup["windows"]} [windows] Every window is from 5 to 9.
 * @property {[name: string, type: FieldType, values: unknown[]][]} [key]
 * @property {FieldType} [rowType]
 * @property {object} [parameters]
 */

/**
 * @typedef {object} Done
 * @property {string} [failure]
 * @property {unknown[][]} [records] Each has its event, and then its values.
 * @property {Record<number, unknown[]>} [states]
 * @property {Record<number, unknown>} [timers]
 * @property {string} [stop]
 * @property {States} [stored]
 */

/** @param {number} count */
export function rowEvents(count) {
  return Array.from({ length: count }, (_, row) => [ROW, 0, row]);
}

/**
 * Throws if `init` refuses.
 * @param {unknown} child
 * @param {Options} options
 */
export function start(child, options = {}) {
  const { windows = "none", key = [["user", "string", ["a", "b", "c"]]] } = options;
  const runner = new KeyedRunner(keyedSignatureOf(child), {});
  const started = runner.init({
    parameters: JSON.stringify(options.parameters ?? {}),
    input: [{ name: "message", type: options.rowType ?? "string" }],
    key: key.map(([name, type]) => ({ name, type })),
    windows,
  });
  if (started.tag === "err") throw new Error(started.val);
  const keys = {
    rows: key[0]?.[2].length ?? 3,
    columns: key.map(([, type, values]) => pack(type, values)),
  };
  const none = {
    slots: new Uint32Array(),
    values: { rows: 0, columns: started.val.state.map(({ type }) => pack(type, [])) },
    timers: pack("timestamp", []),
  };

  /**
   * @param {number[][]} events Each has its kind and slot, and perhaps its operand and time.
   * @param {{ rows?: (string | null)[], after?: Done }} more By default, row `i` holds `i`.
   * @returns {Done}
   */
  function run(events, { rows = [..."01234"], after } = {}) {
    const part = (/** @type {number} */ at) => events.map((event) => event[at] ?? 0);
    const bound = (/** @type {bigint} */ time) =>
      new BigInt64Array(windows === "none" ? 0 : events.length).fill(time);
    const { tag, val } = runner.transform({
      rows: { rows: rows.length, columns: [pack("string", rows)] },
      keys,
      states: after?.stored ?? none,
      events: {
        kinds: new Uint8Array(part(0)),
        slots: new Uint32Array(part(1)),
        operands: new Uint32Array(part(2)),
        times: new BigInt64Array(part(3).map(BigInt)),
        starts: bound(5n),
        ends: bound(9n),
      },
    });
    if (tag === "err") {
      if (val.tag === "abort") return { failure: `abort: ${val.val}` };
      return { failure: `${val.val.event}${val.val.retry ? ", retry" : ""}: ${val.val.reason}` };
    }
    const [output] = val.outputs;
    const { slots, values, timers } = val.states;
    const times = rowsOf({ rows: slots.length, columns: [timers] });
    return {
      records: output && rowsOf(output.records).map((it, at) => [output.origins?.[at], ...it]),
      states: Object.fromEntries(rowsOf(values).map((it, at) => [slots[at], it])),
      timers: Object.fromEntries(
        times.flatMap(([it], at) => (it === null ? [] : [[slots[at], it]])),
      ),
      stop: val.stop,
      stored: val.states,
    };
  }
  return Object.assign(run, { hasTimers: started.val.hasTimers });
}

/** @param {Batch} batch */
function rowsOf({ rows, columns }) {
  const cells = columns.map(({ values }) => unpack(values, rows, true));
  return Array.from({ length: rows }, (_, row) =>
    columns.map(({ present }, at) => (!present || isSet(present, row) ? cells[at][row] : null)),
  );
}
