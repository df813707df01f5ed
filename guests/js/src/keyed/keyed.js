// Checks an author's definition of a keyed child, when the child is built.

/** @import { Field } from "../types.js" */
/** @import { State } from "./state.js" */

import { examineOutputs } from "../child.js";
import { listed, Mistake, NOT_ASYNC, NOT_KEYED } from "../problems.js";
import { examineFields, examineShape, isObject } from "../types.js";
import { Layout } from "./state.js";

/**
 * @typedef {object} Methods
 * @property {(row: object, context: object, parameters: unknown) => unknown} onRow
 * @property {(context: object, parameters: unknown) => unknown} [onClose]
 * @property {(context: object, parameters: unknown) => unknown} [onTimer]
 * @property {(other: State) => unknown} [merge]
 */

/**
 * @typedef {object} KeyedSignature
 * @property {Field[]} input
 * @property {Field[]} parameters
 * @property {{ name: string, fields: Field[] }[]} outputs
 * @property {Methods} methods
 * @property {Layout} layout
 */

const METHODS = ["onRow", "onClose", "onTimer", "merge"];
const KEYS = ["input", "parameters", "outputs", "state", "defaults", ...METHODS];

/** @type {WeakMap<object, KeyedSignature>} */
const signatures = new WeakMap();

/** @param {unknown} definition */
export function keyed(definition) {
  if (!isObject(definition)) throw new Mistake(`\`keyed\` takes an object with ${listed(KEYS)}`);
  const unknownKey = Object.keys(definition).find((key) => !KEYS.includes(key));
  if (unknownKey !== undefined) {
    throw new Mistake(`a keyed child has no \`${unknownKey}\`; its keys are ${listed(KEYS)}`);
  }
  const methods = examineMethods(definition);
  const layout = new Layout(examineState(definition.state), definition.defaults ?? {}, methods);
  const declared = { ...definition, create: layout.create };
  signatures.set(declared, {
    input: examineFields(definition.input, "input"),
    parameters: examineFields(definition.parameters ?? {}, "parameters", examineShape),
    outputs: examineOutputs(definition.outputs),
    methods,
    layout,
  });
  return declared;
}

/** @param {unknown} exported */
export function keyedSignatureOf(exported) {
  const signature = isObject(exported) ? signatures.get(exported) : undefined;
  if (signature) return signature;
  throw new Mistake(NOT_KEYED);
}

/** @param {unknown} state */
function examineState(state) {
  const fields = examineFields(state, "state");
  const taken = fields.find(({ name }) => [...METHODS, "__proto__"].includes(name));
  if (taken) throw new Mistake(`a state cannot have a field named \`${taken.name}\`; rename it`);
  return fields;
}

/** @param {Record<string, unknown>} definition */
function examineMethods(definition) {
  const names = METHODS.filter((name) => name === "onRow" || definition[name] !== undefined);
  for (const name of names) {
    const method = definition[name];
    if (typeof method !== "function") throw new Mistake(`\`${name}\` must be a function`);
    const kind = method.constructor.name;
    if (kind.startsWith("Async")) throw new Mistake(NOT_ASYNC);
    if (name === "merge" && kind === "GeneratorFunction") {
      throw new Mistake("`merge` cannot `yield`; emit records from `onClose`");
    }
  }
  return /** @type {Methods} */ (Object.fromEntries(names.map((name) => [name, definition[name]])));
}
