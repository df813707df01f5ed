// Generates the code that runs for each row, once, when the child is built.
//
// The engine is an interpreter, in which a call or a loop over the fields costs more than the work
// in it. So this code names each field, and keeps each column in a local variable. A field's name
// enters it only as a string literal.

/** @import { FieldType } from "../../weir.js" */
/** @import { Signature } from "../child.js" */
/** @import { Field } from "../types.js" */
/** @import { Results } from "./results.js" */

import { current } from "../digits.js";
import { GREATEST_INTEGER, LEAST_INTEGER, storeOf } from "./stores.js";

/** @typedef {ArrayLike<unknown>[]} Inputs The values of each input field. */
/** @typedef {(count: number, inputs: Inputs) => object[]} Assembler */
/** @typedef {(columns: unknown[][], origins: number[], row: number, record: object) => void} Writer */
/** @typedef {(count: number, inputs: Inputs, parameters: unknown, results: Results) => void} Loop */

/**
 * The condition under which `value` can be stored without conversion.
 * @type {Partial<Record<FieldType, string>>}
 */
export const FITS = {
  boolean: 'typeof value === "boolean"',
  integer: 'typeof value === "bigint" && value >= least && value <= greatest',
  number: 'typeof value === "number"',
  string: 'typeof value === "string" && value.isWellFormed()',
};

/**
 * Makes all rows of a batch.
 * @param {Field[]} fields
 * @returns {Assembler}
 */
export function assemblerOf(fields) {
  return compile(
    {},
    "count, inputs",
    `const ${localsOf(fields, "input")} = inputs, rows = [];
    for (let row = 0; row < count; row++) rows[row] = ${rowCode(fields)};
    return rows;`,
  );
}

/**
 * Makes one row of a batch.
 * @param {Field[]} fields
 * @returns {(inputs: Inputs, row: number) => object}
 */
export function rowMakerOf(fields) {
  return compile(
    {},
    "inputs, row",
    `const ${localsOf(fields, "input")} = inputs; return ${rowCode(fields)};`,
  );
}

/**
 * Appends one record to an output.
 * @param {Field[]} fields
 * @returns {Writer}
 */
export function writerOf(fields) {
  return compile(
    constantsOf(fields),
    "columns, origins, row, record",
    `const ${localsOf(fields, "column")} = columns;
    ${writeCode(fields)}`,
  );
}

/**
 * Calls the child with each readable row. It does what `Results.put` would with a plain record.
 * @param {Signature} signature
 * @returns {Loop}
 */
export function loopOf({ input, outputs, transform }) {
  const hasSole = outputs.length === 1;
  const fields = hasSole ? outputs[0].fields : [];
  return compile(
    { ...constantsOf(fields), transform, current, Object },
    "count, inputs, parameters, results",
    `const ${localsOf(input, "input")} = inputs;
    ${hasSole ? `const { origins, columns: ${localsOf(fields, "column")} } = results.sole;` : ""}
    const hasUnreadable = results.refused.size > 0;
    for (let row = 0; row < count; row++) {
      if (hasUnreadable && results.refused.has(row)) continue;
      current.row = row;
      try {
        const record = transform(${rowCode(input)}, parameters);
        if (record === null || record === undefined) continue;
        ${hasSole ? `if (record.constructor === Object) { ${writeCode(fields)} continue; }` : ""}
        results.put(row, record);
      } catch (error) {
        results.fail(row, error);
        if (results.failure) return;
      }
    }`,
  );
}

/**
 * An object literal, which is the cheapest way to make a row.
 * @param {Field[]} fields
 */
function rowCode(fields) {
  const members = fields.map(({ name }, at) => {
    const key = JSON.stringify(name);
    // Without brackets, `__proto__` would set the row's prototype.
    return `${name === "__proto__" ? `[${key}]` : key}: input${at}[row]`;
  });
  return `{ ${members.join(", ")} }`;
}

/**
 * A record that fails halfway leaves cells, which the next one overwrites.
 * @param {Field[]} fields
 */
function writeCode(fields) {
  const steps = fields.map(({ name, type }, at) => {
    const key = JSON.stringify(name);
    const isOwn = name in {} ? `!Object.hasOwn(record, ${key}) ? undefined : ` : "";
    const fits = FITS[type] ? `${FITS[type]} ? value : ` : "";
    return `value = ${isOwn}record[${key}]; column${at}[at] = ${fits}stores[${at}](value);`;
  });
  return `let at = origins.length, value;
    ${steps.join("\n")}
    origins[at] = row;`;
}

/**
 * What `writeCode` refers to.
 * @param {Field[]} fields
 */
function constantsOf(fields) {
  return { stores: fields.map(storeOf), least: LEAST_INTEGER, greatest: GREATEST_INTEGER };
}

/**
 * A pattern that takes an array apart without an iterator, as in `{ 0: input0, 1: input1 }`.
 * @param {Field[]} fields
 * @param {string} prefix
 */
function localsOf(fields, prefix) {
  return `{ ${fields.map((_, at) => `${at}: ${prefix}${at}`).join(", ")} }`;
}

/**
 * The constants are bound arguments, which the engine reads faster than a closure's variables.
 * @param {Record<string, unknown>} constants
 * @param {string} parameters
 * @param {string} body
 */
export function compile(constants, parameters, body) {
  const generated = new Function(...Object.keys(constants), parameters, `"use strict"; ${body}`);
  return generated.bind(undefined, ...Object.values(constants));
}
