import { Unfit } from "./problems.js";

const encoder = new TextEncoder();
// By default a decoder drops a leading byte order mark, which is part of the value.
const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** @param {Uint8Array | string} data */
export function toBytes(data) {
  if (typeof data === "string") return encoder.encode(data);
  if (data instanceof Uint8Array) return data;
  throw new TypeError("expected a string or a Uint8Array");
}

/** @param {Uint8Array} bytes */
export function toText(bytes) {
  try {
    return decoder.decode(bytes);
  } catch {
    throw new Unfit("it is not UTF-8");
  }
}

/** @param {Uint8Array} bytes */
export function toLossyText(bytes) {
  return new TextDecoder().decode(bytes);
}

/** @param {Uint8Array[]} parts */
export function concatenate(parts) {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}
