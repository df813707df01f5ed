// Finds the author's file and line in a stack of the bundle.

/**
 * For each line of the bundle that the author wrote: from which column on it came of which place,
 * in order. Lines and columns count from 1.
 * @typedef {Record<number, [column: number, place: string][] | undefined>} Places
 */

export const BUNDLE = "weir-bundle.js";

const FRAME = /weir-bundle\.js:(\d+):(\d+)/g;

/**
 * Each frame's place, innermost first, or `undefined` for one in a package or in the SDK.
 * @param {string} stack
 * @param {Places} places
 */
export function placesIn(stack, places) {
  return [...stack.matchAll(FRAME)].map(([, line, column]) => {
    const parts = places[Number(line)];
    return (parts?.findLast(([start]) => start <= Number(column)) ?? parts?.[0])?.[1];
  });
}

/**
 * @param {string} stack
 * @param {Places} places
 */
export function authorsPlace(stack, places) {
  return placesIn(stack, places).find((place) => place !== undefined);
}
