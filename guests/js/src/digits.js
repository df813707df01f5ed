// Preserves the original digits of JSON numbers that a child does not change.
//
// A `number` cannot carry its digits, so they are recorded as a row is read. On output, a number
// is identified by the object that holds it or, in a copy, by its name and value.

import { Unfit } from "./problems.js";

/** @typedef {{ holder: object, key: string, source: string }} Use */
/** @typedef {{ all: Set<string>, byKey: Map<string, Set<string>> }} Sources */
/** @typedef {Map<number, Sources>} Table The ways in which each value was written. */

/** The origin of records that come from the whole batch. */
export const WHOLE_BATCH = -1;

/** In a keyed child, while it handles an event without a row or its state is stored. */
export const NO_ROW = -2;

/** The row whose JSON is being read or written. */
export const current = { row: WHOLE_BATCH };

/** @type {WeakMap<object, Map<string, string>>} */
const byHolder = new WeakMap();
/** @type {Map<number, Table>} */
const byRow = new Map();
/** @type {Table} */
const ofBatch = new Map();
/** @type {Use[]} Those that are not in `ofBatch` yet. */
const pending = [];
/** Whether a number of this batch would lose part of its value, and not only its spelling. */
let isAnyRounded = false;
let isAnyCarried = false;

export function forgetDigits() {
  isAnyRounded = isAnyCarried = false;
  byRow.clear();
  ofBatch.clear();
  pending.length = 0;
}

/** A keyed child's state carries the objects that were read so far from one row to another. */
export function carryDigits() {
  isAnyCarried = byRow.size > 0;
}

/** @param {Use[]} uses All numbers of one document. */
export function noteDigits(uses) {
  const altered = uses.filter(({ source }) => String(Number(source)) !== source);
  if (altered.length === 0) return;
  isAnyRounded ||= altered.some(
    ({ source }) => significant(source) !== significant(String(Number(source))),
  );
  note(uses);
}

/**
 * An aggregate mixes rows, so a number with no recorded digits must not get another row's.
 * @param {object[]} rows As they were read.
 * @param {number[]} origins
 */
export function noteOtherDigits(rows, origins) {
  if (byRow.size === 0) return;
  rows.forEach((row, at) => {
    /** @type {Use[]} */
    const uses = [];
    const holders = Object.values(row).filter(isHolder);
    for (const holder of holders) {
      const isNoted = byHolder.has(holder);
      for (const [key, value] of Object.entries(holder)) {
        if (isHolder(value)) holders.push(value);
        if (typeof value === "number" && !isNoted) uses.push({ holder, key, source: `${value}` });
      }
    }
    current.row = origins[at];
    note(uses);
  });
}

/** @param {unknown} value */
function isHolder(value) {
  return typeof value === "object" && value !== null && !ArrayBuffer.isView(value);
}

/** @param {Use[]} uses */
function note(uses) {
  const table = entry(byRow, current.row, () => new Map());
  for (const use of uses) {
    entry(byHolder, use.holder, () => new Map()).set(use.key, use.source);
    add(table, use);
    pending.push(use);
  }
}

/** Only needed for aggregates. */
function tableOfBatch() {
  for (const use of pending.splice(0)) add(ofBatch, use);
  return ofBatch;
}

/**
 * @param {Table} table
 * @param {Use} use
 */
function add(table, { holder, key, source }) {
  const sources = entry(table, Number(source), () => ({
    all: new Set(),
    byKey: new Map(),
  }));
  sources.all.add(source);
  // An index does not follow its item into another array.
  if (!Array.isArray(holder)) entry(sources.byKey, key, () => new Set()).add(source);
}

/** A replacer for `JSON.stringify`, which is several times faster without one. */
export function digitKeeper() {
  const isNoted =
    current.row === WHOLE_BATCH ? byRow.size > 0 : byRow.has(current.row) || byRow.has(WHOLE_BATCH);
  // A child may have kept an object of an earlier row.
  return isNoted || isAnyRounded || isAnyCarried ? replace : undefined;
}

/**
 * @this {object}
 * @param {string} key
 * @param {unknown} value
 */
function replace(key, value) {
  if (typeof value !== "number") return value;
  const held = byHolder.get(this)?.get(key);
  const source = held !== undefined && Object.is(Number(held), value) ? held : copied(key, value);
  return source === undefined ? value : JSON.rawJSON(source);
}

/**
 * @param {string} key
 * @param {number} value
 */
function copied(key, value) {
  const table = current.row === WHOLE_BATCH ? tableOfBatch() : byRow.get(current.row);
  const sources = table?.get(value) ?? byRow.get(WHOLE_BATCH)?.get(value);
  // Under another name, 1 is more likely the child's own count than the row's `1.0`.
  const likely = sources?.byKey.get(key) ?? (Number.isSafeInteger(value) ? [] : sources?.all);
  const [first, ...others] = likely ?? [];
  if (others.some((other) => significant(other) !== significant(first))) {
    throw new Unfit(
      "two numbers of the input differ only in digits that a `number` cannot hold, and one was " +
        "copied; leave it in its object, or under a name of its own",
    );
  }
  const isCertain = others.length === 0 || significant(first) !== significant(String(value));
  return isCertain && Object.is(Number(first), value) ? first : undefined;
}

/**
 * The digits before the exponent, without the zeros around them.
 * @param {string} number
 */
function significant(number) {
  const digits = number.split(/[eE]/)[0].replace(/[-.]/g, "");
  let end = digits.length;
  while (digits[end - 1] === "0") end--;
  return digits.slice(0, end).replace(/^0+/, "");
}

/**
 * @template Key, Value
 * @param {{ get(key: Key): Value | undefined, set(key: Key, value: Value): unknown }} map
 * @param {Key} key
 * @param {() => NoInfer<Value>} make
 */
function entry(map, key, make) {
  let value = map.get(key);
  if (value === undefined) map.set(key, (value = make()));
  return value;
}
