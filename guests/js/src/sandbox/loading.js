// Top-level code runs when the child is built, where there is no host to ask.

import { Mistake } from "../problems.js";

export const phase = { isLoading: true };

/** @param {string} what */
export function requireHost(what) {
  if (!phase.isLoading) return;
  throw new Mistake(
    `${what} is used at the top level of a module, which runs only once, when the child is built; ` +
      "use it from within `transform`",
  );
}
