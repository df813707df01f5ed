import { Refuse } from "../signals.js";
import { Timestamp } from "../timestamp.js";

/** Stands in for an event's context in a unit test. */
export class Context {
  /** @type {Timestamp | null} */
  timer = null;
  cleared = false;
  #hasWindows;

  /** @param {{ key?: unknown, time?: Timestamp, start?: Timestamp, end?: Timestamp }} event */
  constructor({ key = null, time = new Timestamp(0n), start, end } = {}) {
    if ((start === undefined) !== (end === undefined)) {
      throw new TypeError("a window needs both `start` and `end`");
    }
    this.key = key;
    this.time = time;
    this.start = start ?? time;
    this.end = end ?? time;
    this.#hasWindows = start !== undefined;
  }

  /** @param {Timestamp | Date} at */
  setTimer = (at) => {
    if (this.#hasWindows) throw notWithWindows("setTimer");
    this.timer = at instanceof Timestamp ? at : Timestamp.from(at);
  };

  cancelTimer = () => {
    if (this.#hasWindows) throw notWithWindows("cancelTimer");
    this.timer = null;
  };

  clear = () => {
    if (this.#hasWindows) throw notWithWindows("clear");
    this.timer = null;
    this.cleared = true;
  };
}

/** @param {string} method */
export function notWithWindows(method) {
  return new Refuse(
    `\`${method}\` cannot be used with windows; use \`onClose\`, ` +
      "or remove `window` from the child's `state`",
  );
}
