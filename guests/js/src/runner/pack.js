// Turns the values that `stores.js` gives into a column.

/** @import { FieldType, Pairs } from "../../weir.js" */
/** @import { Column, Packed, Values } from "./contract.js" */

import { concatenate, toBytes } from "../text.js";

const NO_BYTES = new Uint8Array();

/**
 * @param {FieldType} type
 * @param {unknown[]} cells
 * @returns {Column}
 */
export function pack(type, cells) {
  const present = presenceOf(cells);
  return { values: valuesOf(type, cells, present !== undefined), present };
}

/**
 * @param {FieldType} type
 * @param {unknown[]} cells
 * @param {boolean} hasNulls
 * @returns {Values}
 */
function valuesOf(type, cells, hasNulls) {
  /** @type {<T>(filler: T) => T[]} */
  const filled = (filler) =>
    /** @type {(typeof filler)[]} */ (hasNulls ? cells.map((cell) => cell ?? filler) : cells);
  switch (type) {
    case "boolean":
      return { tag: "bits", val: bitsWhere(cells, (cell) => cell === true) };
    case "integer":
    case "timestamp":
      return { tag: "integers", val: new BigInt64Array(filled(0n)) };
    case "number":
      return { tag: "numbers", val: new Float64Array(filled(0)) };
    case "binary":
      return { tag: "packed", val: packBytes(filled(NO_BYTES)) };
    case "pairs":
      return { tag: "pairs", val: packPairs(filled(/** @type {Pairs} */ ([]))) };
    default:
      return { tag: "packed", val: packTexts(filled("")) };
  }
}

/** @param {unknown[]} cells */
function presenceOf(cells) {
  return cells.includes(null) ? bitsWhere(cells, (cell) => cell !== null) : undefined;
}

/**
 * @param {unknown[]} cells
 * @param {(cell: unknown) => boolean} holds
 */
function bitsWhere(cells, holds) {
  const bits = new Uint8Array((cells.length + 7) >> 3);
  for (let at = 0; at < cells.length; at++) {
    if (holds(cells[at])) bits[at >> 3] |= 1 << (at & 7);
  }
  return bits;
}

/** @param {{ length: number }[]} items */
function offsetsOf(items) {
  const count = items.length;
  const offsets = new Uint32Array(count + 1);
  for (let at = 0, end = 0; at < count; at++) offsets[at + 1] = end += items[at].length;
  return offsets;
}

/**
 * @param {Uint8Array[]} items
 * @returns {Packed}
 */
function packBytes(items) {
  return { offsets: offsetsOf(items), data: concatenate(items) };
}

/**
 * @param {string[]} items
 * @returns {Packed}
 */
function packTexts(items) {
  const whole = items.join("");
  const data = toBytes(whole);
  // In ASCII a text has as many bytes as characters.
  return { offsets: offsetsOf(data.length === whole.length ? items : items.map(toBytes)), data };
}

/** @param {Pairs[]} rows */
function packPairs(rows) {
  const entries = rows.flat();
  const values = entries.map(([, value]) => value);
  return {
    offsets: offsetsOf(rows),
    names: packTexts(entries.map(([name]) => name)),
    values: packBytes(values.map((value) => value ?? NO_BYTES)),
    present: presenceOf(values),
  };
}
