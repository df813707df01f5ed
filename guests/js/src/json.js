// JSON that keeps large integers exact.

import { Unfit } from "./problems.js";

// The reviver is slow, and an integer with fewer digits is exact without it. Written as `\d{16}`,
// the search would take as long as all the other work on a message.
const SIXTEEN_DIGITS = new RegExp("\\d".repeat(16));
const INTEGER = /^-?\d+$/;

/**
 * @param {string} text
 * @returns {unknown}
 */
export function parseJson(text) {
  const document = text.charCodeAt(0) === 0xfeff ? text.slice(1) : text;
  try {
    return SIXTEEN_DIGITS.test(document) ? JSON.parse(document, revive) : JSON.parse(document);
  } catch (error) {
    throw new Unfit(`not valid JSON (${causeOf(error)})`);
  }
}

/**
 * It writes a `bigint` through the `toJSON` that `sandbox/globals.js` gives it.
 * @param {unknown} value
 */
export function writeJson(value) {
  /** @type {string | undefined} */
  let text;
  try {
    text = JSON.stringify(value);
  } catch (error) {
    throw new Unfit(`it cannot be written as JSON (${causeOf(error)})`);
  }
  if (text === undefined) throw new Unfit(`a ${typeof value} cannot be written as JSON`);
  return text;
}

/**
 * @param {string} _key
 * @param {unknown} value
 * @param {{ source?: string }} [context]
 */
function revive(_key, value, context) {
  if (typeof value !== "number" || Number.isSafeInteger(value)) return value;
  const source = context?.source ?? "";
  return INTEGER.test(source) ? BigInt(source) : value;
}

/** @param {unknown} error */
function causeOf(error) {
  return error instanceof Error ? error.message.replace("JSON.parse: ", "") : "`toJSON` failed";
}
