// Checks and copies the values of a state.
//
// A state stays an object between the events of one call, and is stored between calls. Results
// must not depend on where a call ends, so a value is accepted only as it would be loaded again.

/** @import { Declared, Field } from "../types.js" */

import { expected, Unfit } from "../problems.js";
import { PLAIN_DECIMAL } from "../shapes.js";
import { Timestamp } from "../timestamp.js";

/** @type {Record<string, [wanted: string, fits: (value: unknown) => boolean]>} */
const LEAVES = {
  boolean: ["a boolean", (value) => typeof value === "boolean"],
  integer: ["a bigint such as `0n`", (value) => typeof value === "bigint"],
  number: ["a number", (value) => typeof value === "number"],
  timestamp: ["a Timestamp", (value) => value instanceof Timestamp],
  decimal: [
    'a decimal string such as "12.50"',
    (value) => typeof value === "string" && PLAIN_DECIMAL.test(value),
  ],
  string: ["a string", (value) => typeof value === "string"],
  binary: ["a Uint8Array", (value) => value instanceof Uint8Array],
  pairs: [
    "an array of [name, Uint8Array or null]",
    (value) => Array.isArray(value) && value.every(isPair),
  ],
};

/**
 * Throws an `Unfit` unless the value has the type that a row's would.
 * @param {Declared} declared
 * @param {unknown} value
 */
export function checkValue({ type, isOptional, item, members }, value) {
  if (value === null && isOptional) return;
  if (item) {
    if (!Array.isArray(value)) throw expected("an array", value);
    for (let at = 0; at < value.length; at++) checkPart(item, value[at], `[${at}]`);
  } else if (members) {
    checkMembers(members, value);
  } else if (type === "json") {
    checkDocument(value);
  } else if (!LEAVES[type][1](value)) {
    throw expected(LEAVES[type][0], value);
  }
}

/**
 * @param {unknown} value One that `checkValue` accepts.
 * @returns {unknown}
 */
export function copyOf(value) {
  if (Array.isArray(value)) return value.map(copyOf);
  if (value instanceof Uint8Array) return new Uint8Array(value);
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([name, it]) => [name, copyOf(it)]));
}

/**
 * @param {Field[]} members
 * @param {unknown} object
 */
function checkMembers(members, object) {
  if (!isPlainObject(object)) throw expected("a plain object", object);
  for (const member of members) checkPart(member, object[member.name], member.name);
  for (const name in object) {
    if (!members.some((member) => member.name === name)) checkDocument(object[name] ?? null);
  }
}

/**
 * @param {Declared} declared
 * @param {unknown} value
 * @param {string} step
 */
function checkPart(declared, value, step) {
  try {
    checkValue(declared, value);
    if (declared.type === "number") checkDocument(value);
  } catch (error) {
    throw error instanceof Unfit ? error.within(step) : error;
  }
}

/**
 * A member's name may be payload, so the error has no path.
 * @param {unknown} value
 */
function checkDocument(value) {
  if (value === null || typeof value === "boolean" || typeof value === "string") return;
  if (typeof value === "number") {
    if (!Number.isFinite(value)) throw new Unfit("JSON has only finite numbers");
  } else if (typeof value === "bigint") {
    if (!Number.isSafeInteger(Number(value))) return;
    throw new Unfit('a small bigint would be loaded as a number; declare it as an "integer"');
  } else if (Array.isArray(value)) {
    for (let at = 0; at < value.length; at++) checkDocument(value[at]);
  } else if (isPlainObject(value)) {
    // An undefined member is left out, and is then still undefined.
    for (const name in value) checkDocument(value[name] ?? null);
  } else {
    const kind = value === undefined ? "undefined" : `a ${Object(value).constructor?.name}`;
    throw new Unfit(`${kind} would change when stored as JSON; use arrays and plain objects`);
  }
}

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
function isPlainObject(value) {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null;
}

/** @param {unknown} pair */
function isPair(pair) {
  if (!Array.isArray(pair) || pair.length !== 2) return false;
  return typeof pair[0] === "string" && (pair[1] === null || pair[1] instanceof Uint8Array);
}
