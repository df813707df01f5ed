// The parts of `init` that plain and keyed children share.

/** @import { Field } from "../types.js" */
/** @import { Answer } from "./contract.js" */

import { parseJson } from "../json.js";
import { Mistake, Unfit } from "../problems.js";
import { shaperOf } from "../shapes.js";

/**
 * @param {Field[]} members
 * @returns {(text: string) => unknown}
 */
export function parameterReaderOf(members) {
  const shape = shaperOf({ type: "json", isOptional: false, members }, undefined);
  return (text) => {
    try {
      return shape(parseJson(text));
    } catch (error) {
      if (!(error instanceof Unfit)) throw error;
      const subject = error.path ? `parameter \`${error.path}\` does` : "`parameters` do";
      throw new Mistake(`its ${subject} not fit: ${error.message}`);
    }
  };
}

/**
 * Turns a `Mistake` into the contract's error.
 * @template Declared
 * @param {() => Declared} start
 * @returns {Answer<Declared, string>}
 */
export function started(start) {
  try {
    return { tag: "ok", val: start() };
  } catch (error) {
    if (error instanceof Mistake) return { tag: "err", val: error.message };
    throw error;
  }
}
