import assert from "node:assert/strict";
import { test } from "node:test";

import {
  Abort,
  Context,
  keyed,
  Refuse,
  Retry,
  stop,
  Timestamp,
} from "../../../../guests/js/src/index.js";
import { CLOSE, MERGE, ROW, rowEvents, start, TIMER } from "./call.js";

/** @typedef {import("weir").Context} Ctx */
/** @typedef {(state: any, ctx: Ctx) => unknown} Step */

const text = { message: "string" };
const at = (/** @type {number} */ micros) => new Timestamp(BigInt(micros));

const trails = keyed({
  input: text,
  outputs: { totals: { user: "string", start: "timestamp", end: "timestamp", trail: "string" } },
  state: { trail: "string" },
  defaults: { trail: ">" },
  /** @this {{ trail: string }} @param {{ message: string }} row */
  onRow({ message }) {
    this.trail += message;
  },
  /** @this {{ trail: string }} @param {Ctx} ctx */
  onClose({ key, start, end }) {
    return { user: key, start, end, trail: this.trail };
  },
  /** @this {{ trail: string }} @param {{ trail: string }} other */
  merge(other) {
    this.trail += other.trail;
  },
});

/**
 * A child that counts its rows, and runs `steps[i]` for the row `i`.
 * @param {Step[]} steps
 * @param {{ onTimer?: Step, type?: unknown, value?: unknown }} more
 */
function script(steps, { onTimer = () => {}, type = "string?", value = null } = {}) {
  return keyed({
    input: text,
    outputs: { out: text },
    state: { count: "integer", value: type },
    defaults: { count: 0n, value },
    /** @this {{ count: bigint }} @param {{ message: string }} row @param {Ctx} ctx */
    onRow({ message }, ctx) {
      this.count++;
      return steps[Number(message)]?.(this, ctx);
    },
    /** @param {Ctx} ctx */
    onTimer(ctx) {
      onTimer(this, ctx);
      return { message: `fired ${ctx.time.micros}` };
    },
    onClose() {},
  });
}

/** @param {unknown} error */
const thrower = (error) => () => {
  throw error;
};

test("state is loaded, merged, closed and returned", () => {
  const run = start(trails, { windows: "sessions" });
  const first = run(
    [
      [ROW, 2, 0],
      [ROW, 0, 1],
    ],
    { rows: ["x", "y"] },
  );
  assert.deepEqual(first.states, { 0: [">y"], 2: [">x"] });
  const events = [
    [ROW, 1, 0],
    [MERGE, 0, 2],
    [ROW, 0, 0],
    [CLOSE, 0],
    [CLOSE, 2],
  ];
  const second = run(events, { rows: ["z"], after: first });
  assert.deepEqual(second.records, [[3, "a", 5n, 9n, ">y>xz"]]);
  assert.deepEqual(second.states, { 1: [">z"] });
});

test("states share neither a default nor a row of several hopping windows", () => {
  const lists = keyed({
    input: { message: ["number"] },
    outputs: { out: {} },
    state: { first: "json", all: ["number"] },
    defaults: { first: null, all: [] },
    /** @this {{ first: number[] | null, all: number[] }} @param {{ message: number[] }} row */
    onRow({ message }) {
      this.all.push(...message);
      if (this.first) this.first.push(...message);
      else this.first = message;
    },
  });
  const events = [0, 1].flatMap((row) => [0, 1].map((slot) => [ROW, slot, row]));
  const { states } = start(lists, { windows: "fixed" })(events, { rows: ["[1]", "[2]"] });
  assert.deepEqual(states, { 0: ["[1,2]", "[1,2]"], 1: ["[1,2]", "[1,2]"] });
});

test("windows allow no timers and no clearing", () => {
  for (const name of /** @type {const} */ (["setTimer", "cancelTimer", "clear"])) {
    const run = start(script([() => {}, (_, ctx) => ctx[name](at(1))]), { windows: "fixed" });
    assert.match(
      run(rowEvents(2)).failure ?? "",
      RegExp(`^1: \`${name}\` cannot be used with win`),
    );
  }
});

test("a timer fires when it is due, and again if it sets itself", () => {
  /** @type {Step} */
  const onTimer = (_, ctx) => ctx.setTimer(new Timestamp(ctx.time.micros + 10n));
  const run = start(script([(_, ctx) => ctx.setTimer(at(5))], { onTimer }));
  const first = run([
    [ROW, 0],
    [TIMER, 0, 0, 4],
  ]);
  assert.deepEqual([first.records, first.timers], [[], { 0: 5n }]);
  const second = run([[TIMER, 0, 0, 25]], { after: first });
  assert.deepEqual(
    second.records,
    [5, 15, 25].map((it) => [0, `fired ${it}`]),
  );
  assert.deepEqual(second.timers, { 0: 35n });
});

test("a timer needs its method, a time, and to be later than the one that fired", () => {
  /** @type {Step} */
  const now = (_, ctx) => ctx.setTimer(ctx.time);
  const again = start(script([now], { onTimer: now }))([
    [ROW, 0],
    [TIMER, 0],
  ]);
  assert.match(again.failure ?? "", /^1: .* must be later than/);
  const deaf = keyed({ input: text, outputs: {}, state: {}, onRow: now });
  assert.match(start(deaf)(rowEvents(1)).failure ?? "", /needs the method `onTimer`/);
  const invalid = script([(_, ctx) => ctx.setTimer(new Date(NaN))]);
  assert.match(start(invalid)(rowEvents(1)).failure ?? "", /takes a valid Date/);
});

test("cancelling unsets the timer, and clearing deletes the state too", () => {
  /** @type {[Step, object, object][]} */
  const cases = [
    [(_, ctx) => ctx.cancelTimer(), { 0: [2n, null] }, {}],
    [(state, ctx) => void (ctx.clear(), (state.count = 9n)), {}, {}],
    [(_, ctx) => (ctx.clear(), ctx.setTimer(new Date(7))), { 0: [0n, null] }, { 0: 7000n }],
    [
      (_, ctx) => assert.deepEqual([ctx.timer, ctx.cleared], [at(5), false]),
      { 0: [2n, null] },
      { 0: 5n },
    ],
    [(_, ctx) => (ctx.clear(), assert.deepEqual([ctx.timer, ctx.cleared], [null, true])), {}, {}],
  ];
  for (const [step, ...expected] of cases) {
    const { states, timers } = start(script([(_, ctx) => ctx.setTimer(at(5)), step]))(rowEvents(2));
    assert.deepEqual([states, timers], expected);
  }
});

test("a key is a value, an array or null", () => {
  /** @type {unknown[]} */
  const seen = [];
  const child = script([(_, ctx) => void seen.push(ctx.key)]);
  const [none, x] = [new Uint8Array(), Uint8Array.of(120)];
  start(child, { key: [] })([[ROW, 1]]);
  start(child, { key: [["at", "timestamp", [0n, 7n]]] })([[ROW, 1]]);
  start(child, {
    key: [
      ["a", "binary", [none, x]],
      ["b", "integer", [0n, 1n]],
    ],
  })([[ROW, 1]]);
  // The row reads this field as a string.
  start(child, { key: [["message", "binary", [none, x]]], rowType: "binary" })([[ROW, 1]]);
  assert.deepEqual(seen, [null, at(7), [x, 1n], "x"]);
});

test("the first failure ends the call", () => {
  /** @type {[Step, string][]} */
  const cases = [
    [thrower(new Refuse("no")), "1: no"],
    [thrower(new Retry("not yet")), "1, retry: not yet"],
    [thrower(new Abort("enough")), "abort: enough"],
    [() => ({ message: 1 }), "1: field `message`: expected a string, and got number"],
  ];
  for (const [step, failure] of cases) {
    const run = start(script([() => {}, step, thrower(new Abort("late"))]));
    assert.equal(run(rowEvents(3)).failure, failure);
  }
});

test("an unreadable row fails only an event that names it", () => {
  const run = start(script([]));
  assert.deepEqual(
    run(
      [
        [TIMER, 0],
        [ROW, 0, 1],
      ],
      { rows: [null, "0"] },
    ).states,
    { 0: [1n, null] },
  );
  assert.match(
    run(rowEvents(2), { rows: ["0", null] }).failure ?? "",
    /^1: field `message`: it is/,
  );
});

test("a stop keeps the state and finishes the call", () => {
  const done = start(script([() => stop("enough"), () => ({ message: "x" })]))(rowEvents(2));
  assert.deepEqual(
    [done.stop, done.records, done.states],
    ["enough", [[1, "x"]], { 0: [2n, null] }],
  );
});

test("a reason quotes neither key nor state", () => {
  const child = script([
    (state) => void (state.value = "hidden"),
    (state, ctx) => thrower(new RangeError(`${state.value} ${ctx.key}`))(),
  ]);
  const run = start(child, { key: [["user", "string", ["secret"]]] });
  assert.equal(run(rowEvents(2)).failure, "1: RangeError: <value> <user>");
});

test("a value of the wrong type fails the event that set it", () => {
  /** @type {unknown[]} */
  const cycle = [];
  cycle.push(cycle);
  /** @type {[type: unknown, good: unknown, bad: unknown, cause: string][]} */
  const cases = [
    ["integer", 0n, 1, "expected a bigint such as `0n`, and got number"],
    ["integer", 0n, 2n ** 63n, "it does not fit in 64 bits"],
    ["string?", null, undefined, "expected a string, and got undefined"],
    ["timestamp", at(0), new Date(), "expected a Timestamp"],
    ["decimal", "1.5", "1e3", "expected a decimal string"],
    ["binary", new Uint8Array(), "text", "expected a Uint8Array"],
    ["pairs", [], [["name", "text"]], "expected an array of [name, Uint8Array or null]"],
    [[{ id: "integer" }], [], [{ id: 1 }], "at `[0].id`: expected a bigint"],
    [["number"], [], [NaN], "at `[0]`: JSON has only finite numbers"],
    ["json", null, { seen: new Set() }, "a Set would change when stored as JSON"],
    ["json", null, cycle, "it cannot be written as JSON"],
  ];
  for (const [type, value, bad, cause] of cases) {
    const steps = [() => {}, (/** @type {any} */ it) => void (it.value = bad), () => {}];
    const child = script([...steps, thrower(new Error())], { type, value });
    // Afterwards the call ends, the window closes, or another row fails.
    for (const last of [
      [ROW, 0, 2],
      [CLOSE, 0],
      [ROW, 0, 3],
    ]) {
      const { failure } = start(child, { windows: "fixed" })([...rowEvents(3), last]);
      assert.ok(failure?.startsWith(`1: the state's field \`value\`: ${cause}`), failure);
    }
  }
});

test("stored state that does not fit aborts the step", () => {
  const after = start(script([]))(rowEvents(1));
  const { failure } = start(script([], { type: "string", value: "" }))(rowEvents(1), { after });
  assert.match(
    failure ?? "",
    /^abort: the stored state does not fit the field `value`.*state reset/,
  );
});

test("results do not depend on where calls end", () => {
  const later = (/** @type {Ctx} */ ctx) => ctx.setTimer(new Timestamp(ctx.time.micros + 3n));
  /** @type {Step[]} */
  const steps = [
    (state, ctx) => ({ message: `${ctx.key} ${state.count} ${state.value}` }),
    (_, ctx) => later(ctx),
    (_, ctx) => ctx.cancelTimer(),
    (_, ctx) => ctx.clear(),
    (state, ctx) => void state.value.push(ctx.time),
  ];
  /** @type {Step} */
  const onTimer = (state, ctx) => state.value.length > 0 && (ctx.clear(), later(ctx));
  const run = start(script(steps, { onTimer, type: ["timestamp"], value: [] }));
  let seed = 1;
  const draw = (/** @type {number} */ count) => (seed = (seed * 48271) % 2147483647) % count;
  for (let round = 0; round < 50; round++) {
    const events = Array.from({ length: 60 }, (_, time) => [
      draw(3) ? ROW : TIMER,
      draw(3),
      draw(5),
      time,
    ]);
    const whole = run(events);
    let part = run([[TIMER, 0]]);
    const records = events.flatMap((event, index) => {
      part = run([event], { after: part });
      return (part.records ?? []).map(([, message]) => [index, message]);
    });
    assert.ok(records.length > 0);
    assert.deepEqual(
      [records, part.states, part.timers],
      [whole.records, whole.states, whole.timers],
    );
  }
});

test("every method but `merge` gets the parameters", () => {
  const greet = (/** @type {unknown[]} */ ...values) => ({
    message: Object(values.at(-1)).greeting,
  });
  const parameters = { greeting: "string" };
  const methods = { onRow: greet, onTimer: greet, onClose: greet };
  const greeter = keyed({ input: text, parameters, outputs: { out: text }, state: {}, ...methods });
  const run = start(greeter, { windows: "fixed", parameters: { greeting: "hei" } });
  assert.deepEqual(
    run([
      [ROW, 0],
      [CLOSE, 0],
    ]).records,
    [
      [0, "hei"],
      [1, "hei"],
    ],
  );
  assert.throws(() => start(greeter), /its `parameters` do not fit: missing field `greeting`/);
});

test("init refuses methods that do not suit the windows", () => {
  /** @type {(windows: "none" | "fixed" | "sessions", ...names: string[]) => boolean} */
  const hasTimers = (windows, ...names) => {
    const methods = Object.fromEntries(["onRow", ...names].map((name) => [name, () => {}]));
    return start(keyed({ input: text, outputs: {}, state: {}, ...methods }), { windows }).hasTimers;
  };
  assert.throws(() => hasTimers("none", "onClose"), /`onClose` would never run/);
  assert.throws(() => hasTimers("fixed", "onTimer"), /`onTimer` would never run/);
  assert.throws(() => hasTimers("sessions", "onClose"), /needs the method `merge/);
  assert.equal(hasTimers("none", "onClose", "onTimer"), true);
  assert.equal(hasTimers("fixed", "onClose", "onTimer"), false);
  assert.equal(hasTimers("none"), false);
});

test("a keyed definition that cannot work says what to write", () => {
  const good = {
    input: text,
    outputs: {},
    state: { count: "integer" },
    defaults: { count: 0n },
    onRow() {},
  };
  /** @type {[object, RegExp][]} */
  const mistakes = [
    [{ defaults: undefined }, /field `count` needs a default/],
    [{ defaults: { count: 0 } }, /`defaults.count` does not fit: expected a bigint/],
    [{ defaults: { count: 0n, other: 1 } }, /`defaults` has `other`/],
    [{ state: undefined }, /`state` must map names to types/],
    [{ state: { merge: "string" } }, /a field named `merge`/],
    [{ onRow: undefined }, /`onRow` must be a function/],
    [{ transform() {} }, /a keyed child has no `transform`/],
    [{ async onClose() {} }, /cannot be `async`/],
  ];
  for (const [change, message] of mistakes)
    assert.throws(() => keyed({ ...good, ...change }), message);
});

test("a unit test needs no sandbox, and its context shows what was set", () => {
  const state = trails.create();
  const window = new Context({ key: "ada", start: at(0), end: at(9) });
  state.onRow({ message: "x" }, window, {});
  assert.deepEqual(state.onClose?.(window, {}), {
    user: "ada",
    start: at(0),
    end: at(9),
    trail: ">x",
  });
  assert.throws(window.clear, /cannot be used with windows/);

  const ctx = new Context({ time: at(3) });
  ctx.setTimer(ctx.end);
  assert.deepEqual([ctx.key, ctx.timer, ctx.cleared], [null, at(3), false]);
  ctx.clear();
  assert.deepEqual([ctx.timer, ctx.cleared], [null, true]);
});
