// Gathers the records of one output.

/** @import { Field } from "../types.js" */
/** @import { Emitted } from "./contract.js" */
/** @import { Writer } from "./generate.js" */

import { WHOLE_BATCH } from "../digits.js";
import { writerOf } from "./generate.js";
import { pack } from "./pack.js";

/** Limits the memory that a batch reserves for records that may never come. */
const RESERVED_CELLS = 1 << 16;

/**
 * The result makes a batch's outputs, each with room for about `count` records.
 * @param {{ name: string, fields: Field[] }[]} declared
 */
export function outputMakerOf(declared) {
  const writers = declared.map(({ fields }) => writerOf(fields));
  const width = declared.reduce((sum, { fields }) => sum + fields.length, 1);
  const capacity = Math.floor(RESERVED_CELLS / width);
  return (/** @type {number} */ count) => {
    /** @type {Map<string, Output>} */
    const outputs = new Map();
    declared.forEach(({ name, fields }, at) => {
      outputs.set(name, new Output(fields, writers[at], Math.min(count, capacity)));
    });
    return outputs;
  };
}

export class Output {
  /** @type {number[]} One for each record. A column may have spare cells beyond them. */
  origins = [];

  /**
   * @param {Field[]} fields
   * @param {Writer} write
   * @param {number} capacity How many records to reserve cells for. More may follow.
   */
  constructor(fields, write, capacity) {
    this.fields = fields;
    this.write = write;
    // The engine overwrites a cell faster than it appends one, and its `fill` is interpreted.
    const blank = " ".repeat(capacity);
    /** @type {unknown[][]} */
    this.columns = fields.map(() => blank.split(""));
  }

  /**
   * @param {number} origin
   * @param {object} record
   */
  put(origin, record) {
    this.write(this.columns, this.origins, origin, record);
  }

  /**
   * @param {Map<number, unknown>} refused The rows whose records are taken back.
   * @returns {Emitted}
   */
  finish(refused) {
    /** @type {<T>(cells: T[]) => T[]} */
    const standing = (cells) => {
      cells.length = this.origins.length;
      return refused.size === 0 ? cells : cells.filter((_, at) => !refused.has(this.origins[at]));
    };
    const origins = standing(this.origins);
    const columns = this.fields.map(({ type }, at) => pack(type, standing(this.columns[at])));
    return {
      records: { rows: origins.length, columns },
      origins: origins.includes(WHOLE_BATCH) ? undefined : new Uint32Array(origins),
    };
  }
}
