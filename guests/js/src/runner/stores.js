// Checks one emitted value, and gives what its column stores. The result shares nothing with the
// value, which the child may go on to change.

/** @import { FieldType } from "../../weir.js" */
/** @import { Field } from "../types.js" */

import { writeJson } from "../json.js";
import { expected, Unfit } from "../problems.js";
import { PLAIN_DECIMAL } from "../shapes.js";
import { Refuse } from "../signals.js";
import { toBytes } from "../text.js";
import { microsOfDate, Timestamp } from "../timestamp.js";

/** @typedef {(value: unknown) => unknown} Store */

export const LEAST_INTEGER = -(2n ** 63n);
export const GREATEST_INTEGER = 2n ** 63n - 1n;

/** @type {Record<FieldType, Store>} */
const STORES = {
  boolean(value) {
    if (typeof value === "boolean") return value;
    throw expected("a boolean", value);
  },
  integer(value) {
    if (typeof value === "bigint") return within64Bits(value);
    if (typeof value !== "number") throw expected("a bigint or a whole number", value);
    if (Number.isSafeInteger(value)) return BigInt(value);
    throw new Unfit("the number is not whole, or too large to be exact; round it, or use a bigint");
  },
  number(value) {
    if (typeof value === "number") return value;
    throw expected("a number", value);
  },
  timestamp(value) {
    if (value instanceof Timestamp) return within64Bits(value.micros);
    if (!(value instanceof Date)) throw expected("a Timestamp or a Date", value);
    const micros = microsOfDate(value);
    if (micros === undefined) throw new Unfit("the Date is invalid");
    return micros;
  },
  decimal(value) {
    if (typeof value === "bigint") return String(value);
    if (typeof value !== "string") throw expected('a string such as "12.50"', value);
    if (PLAIN_DECIMAL.test(value)) return value;
    throw new Unfit("it is not a plain decimal number");
  },
  string: storeText,
  binary: storeBytes,
  json: writeJson,
  pairs(value) {
    if (!Array.isArray(value) || !value.every((pair) => Array.isArray(pair) && pair.length === 2)) {
      throw new Unfit("expected an array of [name, value] pairs");
    }
    return value.map(([name, it]) => [storeText(name), it === null ? null : storeBytes(it)]);
  },
};

/**
 * @param {Field} field
 * @returns {Store}
 */
export function storeOf({ name, type, isOptional, item, members }) {
  const store = STORES[type];
  const takesJsonNull = type === "json" && !isOptional && !item && !members;
  return (value) => {
    try {
      if (value !== undefined && (value !== null || takesJsonNull)) return store(value);
      if (isOptional) return null;
      throw new Unfit("it is missing or null, and the output needs a value");
    } catch (error) {
      throw error instanceof Unfit ? unfitField(name, error) : error;
    }
  };
}

/**
 * @param {string} name
 * @param {Unfit} unfit
 */
export function unfitField(name, unfit) {
  return new Refuse(`field \`${name}\`: ${unfit.explanation}`);
}

/** @param {bigint} value */
function within64Bits(value) {
  if (value >= LEAST_INTEGER && value <= GREATEST_INTEGER) return value;
  throw new Unfit("it does not fit in 64 bits");
}

/** @param {unknown} value */
function storeText(value) {
  if (typeof value !== "string") throw expected("a string", value);
  if (value.isWellFormed()) return value;
  throw new Unfit("it holds a lone surrogate, which UTF-8 cannot express");
}

/** @param {unknown} value */
function storeBytes(value) {
  if (value instanceof Uint8Array) return new Uint8Array(value);
  if (typeof value === "string") return toBytes(storeText(value));
  throw expected("a Uint8Array or a string", value);
}
