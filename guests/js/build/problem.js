/** Something that the author can mend. It is shown without a stack. */
export class Problem extends Error {
  name = "Problem";
}
