// Converts the keys of a call's slots, once the child reads one.

/** @import { Batch, Field as Given } from "../runner/contract.js" */
/** @import { Source } from "../runner/input.js" */
/** @import { Field } from "../types.js" */

import { Input } from "../runner/input.js";
import { unpack } from "../runner/unpack.js";

export class Keys {
  /**
   * @param {Given[]} key
   * @param {Given[]} given The step's fields.
   * @param {Field[]} row The child's fields.
   * @param {Source[]} sources Where each of those is among the step's.
   */
  constructor(key, given, row, sources) {
    this.fields = key.map(({ name, type }) => {
      // A field that the row has too gets the row's type, so that `ctx.key === row.user`.
      const at = sources.findIndex(({ column }) => given[column].name === name);
      const isShared = at >= 0 && given[sources[at].column].type === type;
      return isShared ? { ...row[at], name } : { name, type, isOptional: false };
    });
    this.sources = new Input(this.fields).match(key);
  }

  /**
   * @param {Batch} keys
   * @returns {(slot: number) => unknown}
   */
  readerOf({ rows, columns }) {
    const parts = this.sources.map(({ column, convert }, at) => {
      const stored = unpack(columns[column].values, rows, this.fields[at].type !== "binary");
      return (/** @type {number} */ slot) => (convert ? convert(stored[slot]) : stored[slot]);
    });
    if (parts.length === 0) return () => null;
    return parts.length === 1 ? parts[0] : (slot) => parts.map((part) => part(slot));
  }
}
