// Checks parsed JSON against a declared shape, and converts its values in place.

/** @import { Declared, Field } from "./types.js" */

import { expected, Unfit } from "./problems.js";
import { microsOfText, Timestamp } from "./timestamp.js";
import { isObject } from "./types.js";

/** @typedef {(value: unknown) => unknown} Shaper */

export const PLAIN_DECIMAL = /^-?\d+(\.\d+)?$/;

/** @type {Record<string, Shaper>} */
const LEAVES = {
  boolean(value) {
    if (typeof value === "boolean") return value;
    throw expected("a boolean", value);
  },
  integer(value) {
    if (Number.isSafeInteger(value)) return BigInt(/** @type {number} */ (value));
    if (typeof value === "bigint") return value;
    throw expected("an integer", value);
  },
  number(value) {
    if (typeof value === "number") return value;
    if (typeof value === "bigint") return Number(value);
    throw expected("a number", value);
  },
  timestamp(value) {
    const micros = typeof value === "string" ? microsOfText(value) : undefined;
    if (micros === undefined) throw new Unfit("expected an RFC 3339 time");
    return new Timestamp(micros);
  },
  decimal(value) {
    if (typeof value === "string" && PLAIN_DECIMAL.test(value)) return value;
    if (typeof value === "bigint" || Number.isSafeInteger(value)) return String(value);
    // Parsing has already rounded a fraction that came without quotes.
    throw new Unfit('expected a decimal number in quotes, as in "12.50"');
  },
  string(value) {
    if (typeof value === "string") return value;
    throw expected("a string", value);
  },
};

/**
 * @param {Declared} declared
 * @param {null | undefined} absent What an optional value becomes when it is missing or null.
 * @returns {Shaper}
 */
export function shaperOf(declared, absent) {
  const { type, item, members } = declared;
  let shape = LEAVES[type] ?? ((value) => value);
  if (item) shape = arrayShaper(shaperOf(item, absent));
  if (members) shape = objectShaper(members, absent);
  if (!declared.isOptional) return shape;
  return (value) => (value === null || value === undefined ? absent : shape(value));
}

/**
 * @param {Shaper} shapeItem
 * @returns {Shaper}
 */
function arrayShaper(shapeItem) {
  return (array) => {
    if (!Array.isArray(array)) throw expected("an array", array);
    let at = 0;
    try {
      for (; at < array.length; at++) array[at] = shapeItem(array[at]);
    } catch (error) {
      throw error instanceof Unfit ? error.within(`[${at}]`) : error;
    }
    return array;
  };
}

/**
 * @param {Field[]} fields
 * @param {null | undefined} absent
 * @returns {Shaper}
 */
function objectShaper(fields, absent) {
  const members = fields.map((field) => ({
    ...field,
    shape: shaperOf(field, absent),
    isInherited: field.name in {},
  }));
  return (object) => {
    if (!isObject(object)) throw expected("an object", object);
    for (let at = 0; at < members.length; at++) {
      const { name, isOptional, shape, isInherited } = members[at];
      const value = isInherited && !Object.hasOwn(object, name) ? undefined : object[name];
      if (value === undefined && !isOptional) throw new Unfit(`missing field \`${name}\``);
      try {
        object[name] = shape(value);
      } catch (error) {
        throw error instanceof Unfit ? error.within(name) : error;
      }
    }
    return object;
  };
}
