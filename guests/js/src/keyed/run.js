// Implements the contract's `transform`: runs a call's events, up to the first that fails.

/** @import { Answer, Batch } from "../runner/contract.js" */
/** @import { Source } from "../runner/input.js" */
/** @import { Call, Failure, Outcome, States } from "./contract.js" */
/** @import { Cursor } from "./cursor.js" */
/** @import { KeyedRunner } from "./runner.js" */
/** @import { State } from "./state.js" */

import { carryDigits, current, forgetDigits, NO_ROW } from "../digits.js";
import { NOT_ASYNC } from "../problems.js";
import { pack } from "../runner/pack.js";
import { describe } from "../runner/reasons.js";
import { Results } from "../runner/results.js";
import { isSet, unpack } from "../runner/unpack.js";
import { Abort } from "../signals.js";
import { contextOf } from "./cursor.js";
import { isMutable } from "./state.js";
import { copyOf } from "./values.js";

const ROW = 0;
const TIMER = 1;
const MERGE = 2;

export class Run {
  /** @type {Map<number, unknown>} */
  #unreadable = new Map();
  /** Whether a window was closing with a document that an earlier event made unfit. */
  #wasUnfit = false;

  /**
   * @param {KeyedRunner} runner
   * @param {Call} call
   * @param {boolean} isStrict Whether to check documents after each event.
   */
  constructor(runner, call, isStrict) {
    const { layout } = runner.signature;
    this.runner = runner;
    this.call = call;
    this.isStrict = isStrict;
    this.layout = layout;
    this.check = isStrict
      ? (/** @type {State} */ state) => (layout.checkScalars(state), layout.checkDocuments(state))
      : layout.checkScalars;

    forgetDigits();
    this.inputs = runner.input.read(call.rows, runner.sources, (row, error) => {
      if (!this.#unreadable.has(row)) this.#unreadable.set(row, error);
    });
    this.cursor = this.#load();
    carryDigits();
    this.context = contextOf(this.cursor, call, runner);
    this.results = new Results(runner.outputsFor(call.events.kinds.length), (error, event) =>
      describe(error, runner.places, this.#payloadOf(event)),
    );
  }

  /**
   * Throws an `UnfitState` if it cannot tell which event made a state unfit.
   * @returns {Answer<Outcome, Failure>}
   */
  finish() {
    const { results, cursor } = this;
    try {
      this.#runEvents();
    } catch (error) {
      if (this.#wasUnfit) throw error;
      results.fail(cursor.event, error);
    }
    if (results.failure) return { tag: "err", val: { tag: "abort", val: results.failure.val } };

    const refusal = results.refused.get(cursor.event);
    if (!refusal) {
      const outputs = [...results.outputs.values()].map((it) => it.finish(results.refused));
      return { tag: "ok", val: { outputs, states: this.#save(), stop: results.stopped } };
    }
    // An earlier event's unfit document may have caused the refusal.
    if (!this.isStrict) cursor.states.forEach((it) => it && this.layout.checkDocuments(it));
    const { retry, reason } = refusal;
    return { tag: "err", val: { tag: "refused", val: { event: cursor.event, retry, reason } } };
  }

  #runEvents() {
    const { cursor, context, results, inputs, check } = this;
    const { makeRow, create, parameters } = this.runner;
    const { kinds, slots, operands } = this.call.events;
    const { states } = cursor;
    const unreadable = this.#unreadable.size > 0 ? this.#unreadable : undefined;
    const unshare = this.runner.repeatsRows ? this.#unsharer() : undefined;
    for (let event = 0, count = kinds.length; event < count; event++) {
      cursor.event = event;
      if (kinds[event] !== ROW) {
        this.#runOther(event);
        continue;
      }
      const row = (current.row = operands[event]);
      if (unreadable?.has(row)) throw unreadable.get(row);
      unshare?.(row);
      const state = (states[slots[event]] ??= create());
      const result = state.onRow(makeRow(inputs, row), context, parameters);
      if (result !== undefined) results.put(event, result);
      check(state);
    }
  }

  /** @param {number} event */
  #runOther(event) {
    const { kinds, slots, operands, times } = this.call.events;
    current.row = NO_ROW;
    if (kinds[event] === TIMER) this.#fire(slots[event], times[event]);
    else if (kinds[event] === MERGE) this.#merge(slots[event], operands[event]);
    else this.#close(slots[event]);
  }

  /**
   * @param {number} slot
   * @param {bigint} time
   */
  #fire(slot, time) {
    const { cursor } = this;
    for (let at; (at = cursor.timers.get(slot)) !== undefined && at <= time;) {
      const state = /** @type {State} */ (cursor.states[slot]);
      cursor.timers.delete(slot);
      cursor.fired = at;
      this.results.put(cursor.event, state.onTimer?.(this.context, this.runner.parameters));
      this.check(state);
    }
    cursor.fired = undefined;
  }

  /**
   * @param {number} slot
   * @param {number} later
   */
  #merge(slot, later) {
    const { states } = this.cursor;
    const state = states[slot];
    const other = states[later];
    if (state && other) {
      if (state.merge?.(other) instanceof Promise) throw new Abort(NOT_ASYNC);
      this.check(state);
    }
    states[slot] = state ?? other;
    states[later] = undefined;
  }

  /** @param {number} slot */
  #close(slot) {
    const { states, event } = this.cursor;
    const state = states[slot];
    if (state?.onClose) {
      this.#wasUnfit = true;
      this.layout.checkDocuments(state);
      this.#wasUnfit = false;
      this.results.put(event, state.onClose(this.context, this.runner.parameters));
    }
    states[slot] = undefined;
  }

  /** Gives each of a row's hopping windows its own arrays and objects, which a state may keep. */
  #unsharer() {
    const { input, sources } = this.runner;
    const { rows, columns } = this.call.rows;
    const mutable = input.fields.flatMap((field, at) => (isMutable(field) ? [at] : []));
    if (mutable.length === 0) return undefined;
    const isUsed = new Uint8Array(rows);
    /** @type {ArrayLike<unknown>[]} */
    const stored = [];
    return (/** @type {number} */ row) => {
      if (!isUsed[row]) return void (isUsed[row] = 1);
      for (const at of mutable) {
        const { column, convert = copyOf } = sources[at];
        const values = /** @type {unknown[]} */ (this.inputs[at]);
        stored[at] ??= unpack(columns[column].values, rows, input.fields[at].type !== "binary");
        if (values[row] !== null) values[row] = convert(stored[at][row]);
      }
    };
  }

  /** @returns {Cursor} */
  #load() {
    const { rows, keys, states: given } = this.call;
    const loaded = this.layout.load(given.values, rows.rows);
    const states = new Array(keys.rows);
    for (let at = 0; at < loaded.length; at++) states[given.slots[at]] = loaded[at];

    const timers = new Map();
    // An earlier build may have left timers, which a child without `onTimer` drops.
    if (this.runner.hasTimers) {
      const { values, present } = given.timers;
      const times = unpack(values, loaded.length, false);
      for (let at = 0; at < loaded.length; at++) {
        if (!present || isSet(present, at)) timers.set(given.slots[at], times[at]);
      }
    }
    return { event: 0, fired: undefined, states, timers };
  }

  /** @returns {States} */
  #save() {
    const { states, timers } = this.cursor;
    const slots = [];
    const held = [];
    for (let slot = 0; slot < states.length; slot++) {
      const state = states[slot];
      if (state === undefined) continue;
      slots.push(slot);
      held.push(state);
    }
    current.row = NO_ROW;
    return {
      slots: new Uint32Array(slots),
      values: this.layout.save(held),
      timers: timersOf(slots, timers),
    };
  }

  /**
   * The values of the event's row, key and states, which a reason must not quote.
   * @param {number} event
   * @returns {[string, unknown][]}
   */
  #payloadOf(event) {
    const { rows, keys, events } = this.call;
    const { input, sources, keys: key } = this.runner;
    const [kind, slot, operand] = [
      events.kinds[event],
      events.slots[event],
      events.operands[event],
    ];
    const states = (kind === MERGE ? [slot, operand] : [slot]).map((at) => this.cursor.states[at]);
    return [
      ...(kind === ROW ? textsAt(rows, operand, input.fields, sources) : []),
      ...textsAt(keys, slot, key.fields, key.sources),
      ...states.flatMap((state) => (state ? this.layout.storedValuesOf(state) : [])),
    ];
  }
}

/**
 * @param {number[]} slots
 * @param {Map<number, bigint>} timers
 * @returns {States["timers"]}
 */
function timersOf(slots, timers) {
  if (timers.size > 0) {
    return pack(
      "timestamp",
      slots.map((slot) => timers.get(slot) ?? null),
    );
  }
  const val = new BigInt64Array(slots.length);
  return { values: { tag: "integers", val }, present: new Uint8Array((slots.length + 7) >> 3) };
}

/**
 * @param {Batch} batch
 * @param {number} row
 * @param {{ name: string }[]} fields
 * @param {Source[]} sources
 * @returns {[string, unknown][]}
 */
function textsAt({ rows, columns }, row, fields, sources) {
  return sources.map(({ column }, at) => [
    fields[at].name,
    unpack(columns[column].values, rows, true)[row],
  ]);
}
