// Turns columns into states and back, and checks a state after it has changed.

/** @import { Batch } from "../runner/contract.js" */
/** @import { Field } from "../types.js" */
/** @import { Methods } from "./keyed.js" */

import { listed, Mistake, Unfit } from "../problems.js";
import { compile, FITS } from "../runner/generate.js";
import { Input } from "../runner/input.js";
import { pack } from "../runner/pack.js";
import { GREATEST_INTEGER, LEAST_INTEGER, storeOf } from "../runner/stores.js";
import { Abort, Refuse } from "../signals.js";
import { isObject } from "../types.js";
import { checkValue, copyOf } from "./values.js";

/** @typedef {Methods & Record<string, unknown>} State */

/** A value of a state cannot be stored. */
export class UnfitState extends Refuse {}

/** The code for one state's fields, which is generated when the child is built. */
export class Layout {
  /**
   * @param {Field[]} fields
   * @param {unknown} defaults
   * @param {Methods} methods
   */
  constructor(fields, defaults, methods) {
    this.fields = fields;
    this.input = new Input(fields);
    this.sources = this.input.match(fields);
    this.stores = fields.map(checkedStoreOf);

    const keys = fields.map(({ name }) => JSON.stringify(name));
    const each = (/** @type {(at: number) => string} */ code) => fields.map((_, at) => code(at));
    const State = new Function(
      ...each((at) => `value${at}`),
      each((at) => `this[${keys[at]}] = value${at};`).join(""),
    );
    State.prototype = methods;

    const values = defaultsOf(fields, defaults);
    const fresh = each((at) => (isMutable(fields[at]) ? `copyOf(values[${at}])` : `values[${at}]`));
    /** @type {() => State} */
    this.create = compile({ State, values, copyOf }, "", `return new State(${fresh});`);
    /** @type {(columns: ArrayLike<unknown>[], at: number) => State} */
    this.make = compile(
      { State },
      "columns, at",
      `return new State(${each((at) => `columns[${at}][at]`)});`,
    );
    /** @type {(state: State) => void} */
    this.checkScalars = compile(
      { stores: this.stores, least: LEAST_INTEGER, greatest: GREATEST_INTEGER },
      "state",
      `let value; ${each((at) => checkCode(fields[at], at)).join("\n")}`,
    );
    this.savers = fields.map((field, at) => saverOf(field, this.stores[at]));
    this.documents = fields.flatMap((field, at) => (isDocument(field) ? [at] : []));
  }

  /**
   * @param {Batch} batch
   * @param {number} firstRow Keeps the digits of these values apart from those of the call's rows.
   */
  load(batch, firstRow) {
    const columns = this.input.read(batch, this.sources, rejectStored, firstRow);
    /** @type {State[]} */
    const states = [];
    for (let at = 0; at < batch.rows; at++) states[at] = this.make(columns, at);
    return states;
  }

  /**
   * This takes as long as the documents are large, unlike `checkScalars`.
   * @param {State} state
   */
  checkDocuments(state) {
    for (const at of this.documents) this.stores[at](state[this.fields[at].name]);
  }

  /**
   * @param {State[]} states
   * @returns {Batch}
   */
  save(states) {
    const columns = this.fields.map(({ type }, at) => pack(type, this.savers[at](states)));
    return { rows: states.length, columns };
  }

  /**
   * Each field's name and stored value, except for values that do not fit.
   * @param {State} state
   * @returns {[string, unknown][]}
   */
  storedValuesOf(state) {
    return this.fields.flatMap(({ name }, at) => {
      try {
        return [[name, this.stores[at](state[name])]];
      } catch {
        return [];
      }
    });
  }
}

/** @param {Field} field */
function isDocument({ type }) {
  return type === "json" || type === "pairs";
}

/** @param {Field} field */
export function isMutable(field) {
  return isDocument(field) || field.type === "binary";
}

/**
 * @param {Field} field
 * @param {number} at
 */
function checkCode(field, at) {
  if (isDocument(field)) return "";
  const fits = field.type === "binary" ? "value instanceof Uint8Array" : FITS[field.type];
  return `value = state[${JSON.stringify(field.name)}];
    if (!(${field.isOptional ? "value === null || " : ""}${fits ?? false})) stores[${at}](value);`;
}

/**
 * @param {Field} field
 * @param {(value: unknown) => unknown} store
 * @returns {(states: State[]) => unknown[]} The cells of the field's column.
 */
function saverOf({ name, type }, store) {
  return compile(
    { store, least: LEAST_INTEGER, greatest: GREATEST_INTEGER },
    "states",
    `const cells = [];
    for (let at = 0, count = states.length; at < count; at++) {
      const value = states[at][${JSON.stringify(name)}];
      cells[at] = ${FITS[type] ?? false} ? value : store(value);
    }
    return cells;`,
  );
}

/**
 * @param {Field} field
 * @returns {(value: unknown) => unknown}
 */
function checkedStoreOf(field) {
  const store = storeOf(field);
  return (value) => {
    try {
      // Writing a document finds its cycles, which the check would follow for ever.
      const written = field.type === "json" && value ? store(value) : undefined;
      checkValue(field, value);
      return written ?? store(value);
    } catch (error) {
      if (error instanceof Refuse) throw new UnfitState(`the state's ${error.message}`);
      if (!(error instanceof Unfit)) throw error;
      throw new UnfitState(`the state's field \`${field.name}\`: ${error.explanation}`);
    }
  };
}

/**
 * @param {Field[]} fields
 * @param {unknown} defaults
 */
function defaultsOf(fields, defaults) {
  if (!isObject(defaults)) {
    throw new Mistake("`defaults` must map names to values, as in `{ clicks: 0n }`");
  }
  const names = fields.map(({ name }) => name);
  const stray = Object.keys(defaults).find((name) => !names.includes(name));
  if (stray !== undefined) {
    throw new Mistake(
      `\`defaults\` has \`${stray}\`, but \`state\` has ${listed(names) || "none"}`,
    );
  }
  return fields.map((field) => {
    if (!Object.hasOwn(defaults, field.name)) {
      throw new Mistake(
        `the state's field \`${field.name}\` needs a default, which a new key starts with, ` +
          "as in `defaults: { clicks: 0n }`",
      );
    }
    try {
      checkValue(field, defaults[field.name]);
    } catch (error) {
      if (!(error instanceof Unfit)) throw error;
      throw new Mistake(`\`defaults.${field.name}\` does not fit: ${error.explanation}`);
    }
    return copyOf(defaults[field.name]);
  });
}

/**
 * No event is at fault, and failing one could lose a window's result.
 * @param {number} _
 * @param {unknown} error
 */
function rejectStored(_, error) {
  if (!(error instanceof Refuse)) throw error;
  throw new Abort(
    `the stored state does not fit the ${error.message}; ` +
      "change the field back, or use `weir state import` or `weir state reset`",
  );
}
