import { getEnvironment } from "wasi:cli/environment@0.2.10";

import { requireHost } from "./loading.js";

/** @type {Map<string, string> | undefined} */
let granted;

/** @param {string} name */
export function variable(name) {
  requireHost("`env`");
  granted ??= new Map(getEnvironment());
  return granted.get(name);
}
