// The context of a call's events. It converts a value only when the child reads it.

/** @import { Call } from "./contract.js" */
/** @import { Keys } from "./keys.js" */
/** @import { State } from "./state.js" */

import { storeOf } from "../runner/stores.js";
import { Refuse } from "../signals.js";
import { Timestamp } from "../timestamp.js";
import { notWithWindows } from "./context.js";

/**
 * Where a call is, and what its slots hold.
 * @typedef {object} Cursor
 * @property {number} event
 * @property {bigint | undefined} fired The time of the timer that is firing.
 * @property {(State | undefined)[]} states
 * @property {Map<number, bigint>} timers
 */

/**
 * @typedef {object} Child
 * @property {boolean} hasTimers
 * @property {() => State} create
 * @property {Keys} keys
 */

const storeTime = storeOf({ name: "at", type: "timestamp", isOptional: false });

/**
 * One object serves every event, and changes the cursor's states and timers.
 * @param {Cursor} cursor
 * @param {Call} call
 * @param {Child} child
 * @returns {import("../../weir.js").Context}
 */
export function contextOf(cursor, { keys, events }, child) {
  const { slots, times, starts, ends } = events;
  const { states, timers } = cursor;
  const hasWindows = starts.length > 0;
  const time = () => cursor.fired ?? times[cursor.event];
  /** @type {((slot: number) => unknown) | undefined} */
  let keyOf;
  /** @type {{ event: number, fired: bigint | undefined } | undefined} */
  let clearedIn;

  return {
    get key() {
      return (keyOf ??= child.keys.readerOf(keys))(slots[cursor.event]);
    },
    get time() {
      return new Timestamp(time());
    },
    get start() {
      return new Timestamp(hasWindows ? starts[cursor.event] : time());
    },
    get end() {
      return new Timestamp(hasWindows ? ends[cursor.event] : time());
    },
    get timer() {
      const micros = timers.get(slots[cursor.event]);
      return micros === undefined ? null : new Timestamp(micros);
    },
    get cleared() {
      return clearedIn?.event === cursor.event && clearedIn.fired === cursor.fired;
    },

    setTimer(at) {
      if (hasWindows) throw notWithWindows("setTimer");
      if (!child.hasTimers) {
        throw new Refuse("`setTimer` needs the method `onTimer`; add it to the child");
      }
      const micros = microsOf(at);
      if (cursor.fired !== undefined && micros <= cursor.fired) {
        throw new Refuse("a timer that `onTimer` sets must be later than the one that fired");
      }
      states[slots[cursor.event]] ??= child.create();
      timers.set(slots[cursor.event], micros);
    },
    cancelTimer() {
      if (hasWindows) throw notWithWindows("cancelTimer");
      timers.delete(slots[cursor.event]);
    },
    clear() {
      if (hasWindows) throw notWithWindows("clear");
      clearedIn = { event: cursor.event, fired: cursor.fired };
      states[slots[cursor.event]] = undefined;
      timers.delete(slots[cursor.event]);
    },
  };
}

/** @param {unknown} at */
function microsOf(at) {
  try {
    return /** @type {bigint} */ (storeTime(at));
  } catch {
    throw new Refuse("`setTimer` takes a valid Date, or a Timestamp that fits in 64 bits");
  }
}
