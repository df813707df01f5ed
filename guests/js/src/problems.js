// Errors that the SDK itself throws.

/** The child's declaration, or its step's setup, cannot work. */
export class Mistake extends Error {
  name = "Mistake";
}

/** One value does not fit its type. The message never quotes it. */
export class Unfit extends Error {
  name = "Unfit";
  /** Where in a JSON value, as in `items[2].price`. */
  path = "";

  /** @param {string} step A member's name, or an index in brackets. */
  within(step) {
    this.path = step + (this.path === "" || this.path.startsWith("[") ? "" : ".") + this.path;
    return this;
  }

  get explanation() {
    return this.path ? `at \`${this.path}\`: ${this.message}` : this.message;
  }
}

/**
 * @param {string} wanted
 * @param {unknown} value
 */
export function expected(wanted, value) {
  const kind = value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
  return new Unfit(`expected ${wanted}, and got ${kind}`);
}

/** @param {string[]} names */
export function listed(names) {
  return names.map((name) => `\`${name}\``).join(", ");
}

export const NOT_KEYED = "the default export is not a keyed child";

export const NOT_ASYNC =
  "a child cannot be `async` or return a promise; remove `async` and `await`, " +
  "and call services with `http` from `weir`, which blocks";
