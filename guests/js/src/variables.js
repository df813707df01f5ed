import { variable } from "#host/variables";

import { Abort } from "./signals.js";

/** @param {string} name */
export function env(name) {
  const value = variable(name);
  if (value !== undefined) return value;
  throw new Abort(`the variable \`${name}\` is not granted; add it to \`child.allow.env\``);
}
