// Matches the step's fields to a child's, and converts a batch column by column.

/** @import { FieldType } from "../../weir.js" */
/** @import { Field } from "../types.js" */
/** @import { Batch, Field as Given } from "./contract.js" */

import { current } from "../digits.js";
import { parseJson } from "../json.js";
import { listed, Mistake, Unfit } from "../problems.js";
import { shaperOf } from "../shapes.js";
import { toText } from "../text.js";
import { Timestamp } from "../timestamp.js";
import { unfitField } from "./stores.js";
import { isSet, unpack } from "./unpack.js";

/** @typedef {(stored: unknown) => unknown} Convert */
/** @typedef {{ column: number, convert: Convert | undefined }} Source */
/** @typedef {(row: number, error: unknown) => void} Reject */

/** @type {FieldType[]} */
const PACKED = ["string", "json", "decimal", "binary"];

/** Reads a child's fields. Whatever does not depend on the step is prepared at build time. */
export class Input {
  /** @param {Field[]} fields */
  constructor(fields) {
    this.fields = fields;
    this.converters = fields.map(convertersOf);
  }

  /** The fields to ask the host for. A child that reads none takes whatever it is given. */
  declare() {
    if (this.fields.length === 0) return undefined;
    return this.fields.map(({ name, type }) => ({ name, type }));
  }

  /**
   * @param {Given[]} given
   * @returns {Source[]}
   */
  match(given) {
    return this.fields.map((field, at) => {
      const column = find(field, given);
      const { type } = given[column];
      if (this.converters[at].has(type)) return { column, convert: this.converters[at].get(type) };
      throw new Mistake(
        `the field \`${field.name}\` has the type ${type}; ` +
          `give it its type in \`[fields]\`, as in ${entryOf(field)}`,
      );
    });
  }

  /**
   * Returns the values of each field.
   * @param {Batch} batch
   * @param {Source[]} sources
   * @param {Reject} reject Hears of each value that does not fit. Its row must not be used.
   * @param {number} firstRow The number under which the first row's digits are recorded.
   */
  read({ rows, columns }, sources, reject, firstRow = 0) {
    return sources.map(({ column, convert }, at) => {
      const field = this.fields[at];
      const { values, present } = columns[column];
      const stored = unpack(values, rows, field.type !== "binary");
      if (!convert && !present) return stored;
      return convertAll(field, stored, present, convert, reject, firstRow);
    });
  }
}

/**
 * The types that a field can be read from, and how, if their values need converting.
 * @param {Field} field
 * @returns {Map<FieldType, Convert | undefined>}
 */
function convertersOf(field) {
  /** @type {Map<FieldType, Convert | undefined>} */
  const converters = new Map([[field.type, undefined]]);
  switch (field.type) {
    case "number":
      return converters.set("integer", asNumber);
    case "timestamp":
      return converters.set("timestamp", (micros) => new Timestamp(/** @type {bigint} */ (micros)));
    case "binary":
      return new Map(PACKED.map((type) => [type, undefined]));
    case "string":
      return new Map(PACKED.map((type) => [type, type === "binary" ? asText : undefined]));
    case "json": {
      const shape = shaperOf(field, null);
      return new Map(PACKED.map((type) => [type, (stored) => shape(parseJson(asText(stored)))]));
    }
    default:
      return converters;
  }
}

/** @param {unknown} stored */
function asNumber(stored) {
  const number = Number(stored);
  if (Number.isSafeInteger(number) || BigInt(number) === stored) return number;
  throw new Unfit("it does not fit in a double");
}

/** @param {unknown} stored */
function asText(stored) {
  return typeof stored === "string" ? stored : toText(/** @type {Uint8Array} */ (stored));
}

/**
 * @param {Field} field
 * @param {ArrayLike<unknown>} stored
 * @param {Uint8Array | undefined} present
 * @param {Convert | undefined} convert
 * @param {Reject} reject
 * @param {number} firstRow
 */
function convertAll({ name, isOptional }, stored, present, convert, reject, firstRow) {
  const rows = stored.length;
  const values = new Array(rows).fill(null);
  for (let row = 0; row < rows; row++) {
    current.row = firstRow + row;
    try {
      if (!present || isSet(present, row)) {
        values[row] = convert ? convert(stored[row]) : stored[row];
      } else if (!isOptional) {
        throw new Unfit("it is missing or null, and the child needs a value");
      }
    } catch (error) {
      reject(row, error instanceof Unfit ? unfitField(name, error) : error);
    }
  }
  return values;
}

/**
 * @param {Field} field
 * @param {Given[]} given
 */
function find(field, given) {
  const names = given.map(({ name }) => name);
  const exact = names.indexOf(field.name);
  // Ignore case: a file's header may say `Sensor`.
  const column = exact >= 0 ? exact : names.map(folded).indexOf(folded(field.name));
  if (column >= 0) return column;
  throw new Mistake(
    `it needs the field \`${field.name}\`, and gets only ${listed(names)}; ` +
      `add it to \`[fields]\`, as in ${entryOf(field)}`,
  );
}

/** @param {string} name */
function folded(name) {
  return name.replace(/[A-Z]/g, (letter) => letter.toLowerCase());
}

/** @param {Field} field */
function entryOf({ name, type }) {
  return `\`${/^[\w-]+$/.test(name) ? name : JSON.stringify(name)} = "${type}"\``;
}
