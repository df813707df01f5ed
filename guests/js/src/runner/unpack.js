// Turns a column into one value per row. The value for a null row is unspecified.

/** @import { Packed, Pairs, Values } from "./contract.js" */

import { toText } from "../text.js";

/** Texts of this many bytes on average are decoded one by one, which needs no copies of them. */
const LONG_TEXT = 1024;

/**
 * @param {Uint8Array} bits
 * @param {number} at
 */
export function isSet(bits, at) {
  return (bits[at >> 3] & (1 << (at & 7))) !== 0;
}

/**
 * @param {Values} values
 * @param {number} rows
 * @param {boolean} asText Whether packed values are wanted as strings. Those that are no UTF-8
 *   stay bytes.
 * @returns {ArrayLike<unknown>}
 */
export function unpack({ tag, val }, rows, asText) {
  switch (tag) {
    case "bits":
      return unpackBits(val, rows);
    case "packed":
      return asText ? unpackTexts(val) : unpackBytes(val);
    case "pairs":
      return unpackPairs(val, rows);
    default:
      return val;
  }
}

/**
 * @param {Uint8Array} bits
 * @param {number} count
 */
function unpackBits(bits, count) {
  const items = [];
  for (let at = 0; at < count; at++) items[at] = isSet(bits, at);
  return items;
}

/** @param {Packed} packed */
function unpackBytes({ offsets, data }) {
  /** @type {Uint8Array[]} */
  const items = [];
  const count = offsets.length - 1;
  // The bindings have a realm of their own, whose arrays fail `instanceof Uint8Array` in ours.
  const own = new Uint8Array(data);
  for (let at = 0; at < count; at++) items[at] = own.slice(offsets[at], offsets[at + 1]);
  return items;
}

/**
 * @param {Packed} packed
 * @returns {(string | Uint8Array)[]}
 */
function unpackTexts(packed) {
  const { offsets, data } = packed;
  const count = offsets.length - 1;
  if (data.length < count * LONG_TEXT) {
    // One decoding serves all items, unless one holds a NUL or is no UTF-8.
    const whole = textIfValid(separated(packed));
    const items = typeof whole === "string" ? whole.split("\0", count + 1) : [];
    if (items.length === count) return items;
  }
  const items = [];
  const { buffer, byteOffset } = data;
  for (let at = 0; at < count; at++) {
    const start = offsets[at];
    items[at] = textIfValid(new Uint8Array(buffer, byteOffset + start, offsets[at + 1] - start));
  }
  return items;
}

/**
 * The items with a NUL between them, because `split` is far faster than a `substring` for each.
 * @param {Packed} packed At least one item.
 */
function separated({ offsets, data }) {
  const count = offsets.length - 1;
  const size = data.length;
  // Copying within one array needs no view of each item, and the gaps are already zero.
  const bytes = new Uint8Array(2 * size + count);
  bytes.set(data);
  for (let at = 0, start = 0; at < count;) {
    bytes.copyWithin(size + start + at, start, (start = offsets[++at]));
  }
  return bytes.subarray(size, size + offsets[count] + count - 1);
}

/** @param {Uint8Array} bytes */
function textIfValid(bytes) {
  try {
    return toText(bytes);
  } catch {
    return bytes;
  }
}

/**
 * @param {Pairs} pairs
 * @param {number} rows
 */
function unpackPairs({ offsets, names, values, present }, rows) {
  const bytes = unpackBytes(values);
  const entries = unpackTexts(names).map((name, at) => [
    name,
    present && !isSet(present, at) ? null : bytes[at],
  ]);
  return Array.from({ length: rows }, (_, row) => entries.slice(offsets[row], offsets[row + 1]));
}
