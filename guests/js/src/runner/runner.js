// Implements the contract's `init` and `transform` on top of the author's function.

/** @import { Signature } from "../child.js" */
/** @import * as contract from "./contract.js" */
/** @import { Loop } from "./generate.js" */
/** @import { Source } from "./input.js" */
/** @import { Places } from "./places.js" */

import { current, forgetDigits, noteOtherDigits, WHOLE_BATCH } from "../digits.js";
import { NOT_ASYNC } from "../problems.js";
import { Abort } from "../signals.js";
import { emitterOf } from "./emitter.js";
import { assemblerOf, loopOf } from "./generate.js";
import { Input } from "./input.js";
import { outputMakerOf } from "./output.js";
import { describe } from "./reasons.js";
import { Results } from "./results.js";
import { parameterReaderOf, started } from "./setup.js";
import { unpack } from "./unpack.js";

/** Created before the snapshot, so an instance pays only for `init` and `transform`. */
export class Runner {
  /** @type {unknown} */
  #parameters;
  /** @type {Source[]} */
  #sources = [];

  /**
   * @param {Signature} signature
   * @param {Places} places
   */
  constructor(signature, places) {
    this.signature = signature;
    this.places = places;
    this.input = new Input(signature.input);
    this.outputsFor = outputMakerOf(signature.outputs);
    this.run = signature.isBatch ? wholeOf(signature) : loopOf(signature);
    this.readParameters = parameterReaderOf(signature.parameters);
  }

  /**
   * @param {contract.Setup} setup
   * @returns {contract.Answer<contract.Output[], string>}
   */
  init({ parameters, input }) {
    return started(() => {
      this.#parameters = this.readParameters(parameters);
      this.#sources = this.input.match(input);
      return this.signature.outputs;
    });
  }

  /** @param {contract.Batch} batch */
  transform(batch) {
    forgetDigits();
    const results = new Results(this.outputsFor(batch.rows), this.#describerOf(batch));
    const inputs = this.input.read(batch, this.#sources, (row, error) => results.fail(row, error));
    this.run(batch.rows, inputs, this.#parameters, results);
    return results.finish();
  }

  /**
   * It reads the payload from the batch, because the child may have changed its rows.
   * @param {contract.Batch} batch
   * @returns {(error: unknown, origin: number) => string}
   */
  #describerOf({ rows, columns }) {
    /** @type {[string, ArrayLike<unknown>][] | undefined} */
    let stored;
    return (error, origin) => {
      stored ??= this.#sources.flatMap(({ column }, at) => {
        const { values } = columns[column];
        const hasText = values.tag === "packed" || values.tag === "pairs";
        return hasText ? [[this.input.fields[at].name, unpack(values, rows, true)]] : [];
      });
      return describe(
        error,
        this.places,
        origin === WHOLE_BATCH ? stored : stored.map(([name, cells]) => [name, cells[origin]]),
      );
    };
  }
}

/**
 * Calls a whole-batch child with all readable rows.
 * @param {Signature} signature
 * @returns {Loop}
 */
function wholeOf({ input, transform }) {
  const assemble = assemblerOf(input);
  return (count, inputs, parameters, results) => {
    let rows = assemble(count, inputs);
    let origins = [];
    for (let row = 0; row < count; row++) origins[row] = row;
    if (results.refused.size > 0) {
      origins = origins.filter((row) => !results.refused.has(row));
      rows = origins.map((row) => rows[row]);
    }
    if (rows.length === 0) return;
    noteOtherDigits(rows, origins);
    current.row = WHOLE_BATCH;
    try {
      const returned = transform(rows, emitterOf(results, origins), parameters);
      if (returned instanceof Promise) throw new Abort(NOT_ASYNC);
      if (returned !== undefined) {
        throw new Abort("a whole-batch child returns nothing; give its records to `out.emit`");
      }
    } catch (error) {
      results.fail(WHOLE_BATCH, error);
    }
  };
}
