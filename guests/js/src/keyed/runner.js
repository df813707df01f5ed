// Implements the keyed contract on top of the author's methods.

/** @import { Answer } from "../runner/contract.js" */
/** @import { Source } from "../runner/input.js" */
/** @import { Places } from "../runner/places.js" */
/** @import * as contract from "./contract.js" */
/** @import { KeyedSignature, Methods } from "./keyed.js" */

import { Mistake } from "../problems.js";
import { rowMakerOf } from "../runner/generate.js";
import { Input } from "../runner/input.js";
import { outputMakerOf } from "../runner/output.js";
import { parameterReaderOf, started } from "../runner/setup.js";
import { Abort } from "../signals.js";
import { Keys } from "./keys.js";
import { Run } from "./run.js";
import { UnfitState } from "./state.js";

/** Created before the snapshot, so an instance pays only for `init` and `transform`. */
export class KeyedRunner {
  /** @type {unknown} */
  parameters;
  /** @type {Source[]} */
  sources = [];
  keys = new Keys([], [], [], []);
  hasTimers = false;
  repeatsRows = false;

  /**
   * @param {KeyedSignature} signature
   * @param {Places} places
   */
  constructor(signature, places) {
    this.signature = signature;
    this.places = places;
    this.input = new Input(signature.input);
    this.makeRow = rowMakerOf(signature.input);
    this.outputsFor = outputMakerOf(signature.outputs);
    this.readParameters = parameterReaderOf(signature.parameters);
    this.create = signature.layout.create;
    this.defaults = signature.layout.save([this.create()]);
  }

  /**
   * @param {contract.Setup} setup
   * @returns {Answer<contract.Declaration, string>}
   */
  init({ parameters, input, key, windows }) {
    const { methods, outputs, layout } = this.signature;
    return started(() => {
      checkMethods(methods, windows);
      this.parameters = this.readParameters(parameters);
      this.sources = this.input.match(input);
      this.keys = new Keys(key, input, this.input.fields, this.sources);
      this.hasTimers = windows === "none" && methods.onTimer !== undefined;
      this.repeatsRows = windows === "fixed";
      return { outputs, state: layout.fields, defaults: this.defaults, hasTimers: this.hasTimers };
    });
  }

  /**
   * @param {contract.Call} call
   * @returns {Answer<contract.Outcome, contract.Failure>}
   */
  transform(call) {
    // Checking a document after each event would take quadratic time as it grows. So it is checked
    // when it is stored or its window closes, and a failure repeats the call to find the event.
    for (let isStrict = false; ; isStrict = true) {
      try {
        return new Run(this, call, isStrict).finish();
      } catch (error) {
        if (error instanceof Abort)
          return { tag: "err", val: { tag: "abort", val: error.message } };
        if (!(error instanceof UnfitState)) throw error;
        if (!isStrict) continue;
        // An event changed another key's state, through an object that they share.
        const val = { event: call.events.kinds.length - 1, retry: false, reason: error.message };
        return { tag: "err", val: { tag: "refused", val } };
      }
    }
  }
}

/**
 * @param {Methods} methods
 * @param {contract.Setup["windows"]} windows
 */
function checkMethods({ onClose, onTimer, merge }, windows) {
  if (windows === "none" && onClose && !onTimer) {
    throw new Mistake(
      "its `onClose` would never run without windows; add `window` to the child's `state`",
    );
  }
  if (windows !== "none" && onTimer && !onClose) {
    throw new Mistake(
      "its `onTimer` would never run with windows; use `onClose`, " +
        "or remove `window` from the child's `state`",
    );
  }
  if (windows === "sessions" && !merge) {
    throw new Mistake("sessions can merge, so it needs the method `merge(other)`");
  }
}
