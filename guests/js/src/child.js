// Checks an author's definition, when the child is built.

/** @import { Field } from "./types.js" */

import { listed, Mistake, NOT_ASYNC } from "./problems.js";
import { examineFields, examineShape, isObject } from "./types.js";

/**
 * @typedef {object} Signature
 * @property {boolean} isBatch
 * @property {Field[]} input
 * @property {Field[]} parameters
 * @property {{ name: string, fields: Field[] }[]} outputs
 * @property {(...values: unknown[]) => unknown} transform
 */

const KEYS = ["input", "parameters", "outputs", "transform"];

/** @type {WeakMap<object, Signature>} */
const signatures = new WeakMap();

/** @param {unknown} definition */
export function child(definition) {
  return declare(definition, false);
}

/** @param {unknown} definition */
child.batch = (definition) => declare(definition, true);

/** @param {unknown} exported */
export function signatureOf(exported) {
  const signature = isObject(exported) ? signatures.get(exported) : undefined;
  if (signature) return signature;
  throw new Mistake(
    "the default export is not a child; write `export default child({ input, outputs, transform })`",
  );
}

/**
 * @param {unknown} definition
 * @param {boolean} isBatch
 */
function declare(definition, isBatch) {
  if (!isObject(definition)) throw new Mistake(`\`child\` takes an object with ${listed(KEYS)}`);
  const unknownKey = Object.keys(definition).find((key) => !KEYS.includes(key));
  if (unknownKey !== undefined) {
    throw new Mistake(`a child has no \`${unknownKey}\`; its keys are ${listed(KEYS)}`);
  }
  signatures.set(definition, {
    isBatch,
    input: examineFields(definition.input, "input"),
    parameters: examineFields(definition.parameters ?? {}, "parameters", examineShape),
    outputs: examineOutputs(definition.outputs),
    transform: examineTransform(definition.transform, isBatch),
  });
  return definition;
}

/** @param {unknown} outputs */
export function examineOutputs(outputs) {
  if (!isObject(outputs) || !Object.values(outputs).every(isObject)) {
    throw new Mistake(
      '`outputs` must map names to fields, as in `outputs: { alerts: { sensor: "string" } }`',
    );
  }
  return Object.entries(outputs).map(([name, fields]) => ({
    name,
    fields: examineFields(fields, `outputs.${name}`),
  }));
}

/**
 * @param {unknown} transform
 * @param {boolean} isBatch
 */
function examineTransform(transform, isBatch) {
  if (typeof transform !== "function") throw new Mistake("`transform` must be a function");
  const kind = transform.constructor.name;
  if (kind.startsWith("Async")) throw new Mistake(NOT_ASYNC);
  if (isBatch && kind === "GeneratorFunction") {
    throw new Mistake("a whole-batch child cannot `yield`; call `out.emit` or `out.aggregate`");
  }
  return /** @type {Signature["transform"]} */ (transform);
}
