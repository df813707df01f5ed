/** Write a Weir child as one function, or as a few methods if it keeps state. */

export type FieldType = keyof Values;

/**
 * What a field or parameter holds: a field type, with `?` if it may be null, or the shape of a
 * JSON value, as in `["string"]` and `{ id: "integer" }`.
 */
export type Type = FieldType | `${FieldType}?` | Optional<Type> | readonly [Type] | Fields;

export interface Fields {
  readonly [name: string]: Type;
}

export type Outputs = Readonly<Record<string, Fields>>;

declare const brand: unique symbol;

export interface Optional<T> {
  readonly [brand]: { optional: T };
}

/** Lets a shape be null, as `?` does for a field type. */
export function optional<const T extends Type>(type: T): Optional<T>;

/** An integer that a `number` cannot hold exactly is a `bigint`. */
export type Json = null | boolean | number | bigint | string | Json[] | { [key: string]: Json };

/** Ordered names and values, such as headers. Names may repeat. */
export type Pairs = [name: string, value: Uint8Array | null][];

/** A point in time, exact to the microsecond. `<` and `>` compare two. */
export class Timestamp {
  constructor(micros: bigint);
  /** Since 1970-01-01 UTC. */
  readonly micros: bigint;
  static now(): Timestamp;
  /** Takes a `Date`, or RFC 3339 text. */
  static from(time: Date | string): Timestamp;
  /** Rounds down to the millisecond. */
  toDate(): Date;
  /** RFC 3339, in UTC. */
  toString(): string;
  toJSON(): string;
}

interface Values {
  boolean: boolean;
  integer: bigint;
  number: number;
  timestamp: Timestamp;
  decimal: string;
  string: string;
  binary: Uint8Array;
  json: Json;
  pairs: Pairs;
}

/** The values that an output accepts in addition to those that an input gives. */
interface AlsoWritten {
  boolean: never;
  integer: number;
  number: never;
  timestamp: Date;
  decimal: bigint;
  string: never;
  binary: string;
  json: object;
  pairs: readonly (readonly [name: string, value: Uint8Array | string | null])[];
}

type Present<T> = T extends `${infer Name}?` ? Name : T extends Optional<infer Inner> ? Inner : T;
type IfOptional<T, Then> = T extends `${string}?` | Optional<unknown> ? Then : never;
type Plain<T> = { [K in keyof T]: T[K] } & {};

/** The value that a child gets for a declared type. */
export type Value<T, Absent = null> = PresentValue<Present<T>, Absent> | IfOptional<T, Absent>;

type PresentValue<T, Absent> = T extends FieldType
  ? Values[T]
  : T extends readonly [infer Item]
    ? Value<Item, Absent>[]
    : Plain<{ -readonly [K in keyof T]: Value<T[K], Absent> }>;

/** The row that a child gets for declared fields. */
export type Row<F extends Fields> = PresentValue<F, null>;

/** An optional parameter is left out, so that `{ limit = 90 }` gives it a default. */
export type ParameterValues<P extends Fields | undefined> = P extends Fields
  ? Plain<
      { [K in Exclude<keyof P, OptionalKeys<P>>]: Value<P[K], undefined> } & {
        [K in OptionalKeys<P>]?: Value<P[K], undefined>;
      }
    >
  : Record<string, Json>;

type OptionalKeys<F> = { [K in keyof F]: IfOptional<F[K], K> }[keyof F];

type Written<T> = PresentWritten<Present<T>> | IfOptional<T, null | undefined>;

type PresentWritten<T> = T extends FieldType
  ? Values[T] | AlsoWritten[T]
  : T extends readonly [infer Item]
    ? readonly Written<Item>[]
    : Emitted<T>;

/** The record that an output with these fields takes. */
export type Emitted<F> = Plain<
  { [K in Exclude<keyof F, OptionalKeys<F>>]: Written<F[K]> } & {
    [K in OptionalKeys<F>]?: Written<F[K]>;
  }
>;

export interface To<Name extends string, R> {
  readonly [brand]: "to";
  readonly output: Name;
  readonly record: R;
}

/** Sends a record to a named output. A child with one output needs no `to`. */
export function to<Name extends string, const R>(output: Name, record: R): To<Name, R>;

export interface Stop<R> {
  readonly [brand]: "stop";
  readonly reason: string;
  readonly records: R;
}

/** Emits `records`, finishes the batch, and then ends the step cleanly. */
export function stop(reason: string): Stop<undefined>;
export function stop<const R>(reason: string, records: R): Stop<R>;

type SoleRecord<O> = { [K in keyof O]: keyof O extends K ? Emitted<O[K]> : never }[keyof O];
type NamedRecord<O> = { [K in keyof O & string]: To<K, Emitted<O[K]>> }[keyof O & string];

/** A record, nothing, or any array or generator of these. */
export type Result<O extends Outputs> =
  | SoleRecord<O>
  | NamedRecord<O>
  | Stop<Result<O>>
  | (Iterable<Result<O>> & object)
  | null
  | undefined;

interface Declaration<I, O, P> {
  /** The fields that it reads, found by name among the step's. */
  readonly input: I;
  /** Without this, it gets the step's `parameters` unchecked. */
  readonly parameters?: P;
  readonly outputs: O;
}

export interface Child<
  I extends Fields,
  O extends Outputs,
  P extends Fields | undefined,
> extends Declaration<I, O, P> {
  readonly transform: (
    row: NoInfer<Row<I>>,
    parameters: NoInfer<ParameterValues<P>>,
  ) => NoInfer<Result<O>> | void;
}

export interface BatchChild<
  I extends Fields,
  O extends Outputs,
  P extends Fields | undefined,
> extends Declaration<I, O, P> {
  readonly transform: (
    rows: NoInfer<Row<I>>[],
    out: NoInfer<Emitter<O>>,
    parameters: NoInfer<ParameterValues<P>>,
  ) => undefined;
}

/** Declares a child that gets one row at a time. Make it the default export. */
export function child<
  const I extends Fields,
  const O extends Outputs,
  const P extends Fields | undefined = undefined,
>(definition: Child<I, O, P>): Child<I, O, P>;

export namespace child {
  /** Declares a child that gets all rows of a batch at once. Make it the default export. */
  function batch<
    const I extends Fields,
    const O extends Outputs,
    const P extends Fields | undefined = undefined,
  >(definition: BatchChild<I, O, P>): BatchChild<I, O, P>;
}

// The manifest chooses the key, so only the author can say what its type is.
// eslint-disable-next-line @typescript-eslint/no-explicit-any
type AnyKey = any;

/** The key, time and window of an event, and the key's timer. It is valid during one method. */
export interface Context<Key = AnyKey> {
  /** The key's value, an array if it has several fields, or null for the one global key. */
  readonly key: Key;
  /** The row's event time, the time of the timer that fired, or the closed window's end. */
  readonly time: Timestamp;
  /** The first moment in the window. Without windows, this is `time`. */
  readonly start: Timestamp;
  /** The first moment after the window. Without windows, this is `time`. */
  readonly end: Timestamp;
  /** The key's pending timer. */
  readonly timer: Timestamp | null;
  /** Whether `clear` was called. */
  readonly cleared: boolean;
  /** Has `onTimer` called at this event time. It replaces the key's earlier timer. */
  setTimer(at: Timestamp | Date): void;
  cancelTimer(): void;
  /** Deletes the key's state and timer. A timer that is set next gets the default state. */
  clear(): void;
}

/** A `Context` for unit tests. With `start` and `end` it is in a window. */
export const Context: new <Key = AnyKey>(event?: {
  key?: Key;
  time?: Timestamp;
  start?: Timestamp;
  end?: Timestamp;
}) => Context<Key>;

/** In these, `this` is the state, so they cannot be arrow functions. */
export interface Methods<
  I extends Fields,
  O extends Outputs,
  P extends Fields | undefined,
  S extends Fields,
> {
  onRow(row: Row<I>, ctx: Context, parameters: ParameterValues<P>): Result<O> | void;
  /** The window has ended. Its state is deleted afterwards. */
  onClose?(ctx: Context, parameters: ParameterValues<P>): Result<O> | void;
  /** Event time has reached the key's timer. */
  onTimer?(ctx: Context, parameters: ParameterValues<P>): Result<O> | void;
  /** A row has joined this session with a later one. */
  merge?(other: Row<S>): void;
}

export interface KeyedChild<
  I extends Fields,
  O extends Outputs,
  P extends Fields | undefined,
  S extends Fields,
> extends Declaration<I, O, P> {
  /** The fields that the host keeps for each key, or for each window of a key. */
  readonly state: S;
  /** A new state's value for each field. */
  readonly defaults: NoInfer<Row<S>>;
}

/** A state as a unit test has it. A child without `parameters` needs none. */
export type State<
  I extends Fields,
  O extends Outputs,
  P extends Fields | undefined,
  S extends Fields,
> = Row<S> & {
  onRow(row: Row<I>, ctx: Context, ...parameters: Passed<P>): Result<O>;
  onClose(ctx: Context, ...parameters: Passed<P>): Result<O>;
  onTimer(ctx: Context, ...parameters: Passed<P>): Result<O>;
  merge(other: Row<S>): void;
};

type Passed<P extends Fields | undefined> = P extends Fields
  ? [ParameterValues<P>]
  : [ParameterValues<P>?];

/** Declares a child that has a state for each key. Make it the default export. */
export function keyed<
  const I extends Fields,
  const O extends Outputs,
  const S extends Fields,
  const P extends Fields | undefined = undefined,
>(
  definition: KeyedChild<I, O, P, S> & NoInfer<Methods<I, O, P, S>> & ThisType<Row<S>>,
): KeyedChild<I, O, P, S> & {
  /** For unit tests: a state with its defaults and its methods. */
  create(): State<I, O, P, S>;
};

/** Collects a whole-batch child's results. A `row` is an index into its array of rows. */
export interface Emitter<O extends Outputs> {
  /** Emits the output records of one row. */
  emit(row: number, records: Result<O>): void;
  /** Emits records that derive from the whole batch. */
  aggregate(records: Result<O>): void;
  /** Fails one row and discards its records. Anything but a string is treated as if thrown. */
  refuse(row: number, reason: unknown): void;
  /** Retries one row later, and discards its records. */
  retry(row: number, reason: string): void;
  /** Ends the step cleanly, once this batch is delivered and acknowledged. */
  stop(reason: string): void;
}

/** An `Emitter` for unit tests. */
export interface Recorder extends Emitter<Outputs> {
  emit(row: number, records: unknown): void;
  aggregate(records: unknown): void;
  /** The emitted records, except those of failed rows. */
  readonly records: unknown[];
  /** The error of each failed row. */
  readonly refused: Map<number, unknown>;
  readonly stopped: string | undefined;
}
export const Recorder: new () => Recorder;

/** The row is bad. From a whole-batch child: something in the batch is. The reason is logged. */
export class Refuse extends Error {}
/** Try the row, or the batch, again later. */
export class Retry extends Error {}
/** End the step with an error, and leave the batch in the source. */
export class Abort extends Error {}

/** The value of a granted variable. A missing one aborts the step. */
export function env(name: string): string;

/** Granted folders. A failure throws an `Error`. */
export const files: {
  read(path: string): Uint8Array;
  readText(path: string): string;
  write(path: string, data: Uint8Array | string): void;
  append(path: string, data: Uint8Array | string): void;
  /** The names in a folder, sorted. */
  list(path: string): string[];
};

type Named<T> = Readonly<Record<string, T>> | Iterable<readonly [name: string, value: T]>;
type QueryValue = string | number | bigint | boolean | null | undefined;

export interface HttpOptions {
  /** Is added to the URL, percent-encoded. An array repeats its name, and a null is left out. */
  query?: Named<QueryValue | readonly QueryValue[]>;
  headers?: Named<string>;
  body?: Uint8Array | string;
  /** Is sent as the body, with its content type. */
  json?: unknown;
}

export interface HttpResponse {
  readonly status: number;
  /** Whether the status is from 200 to 299. */
  readonly ok: boolean;
  /** Names are in lower case, and repeated values are joined by commas. */
  readonly headers: Readonly<Record<string, string | undefined>>;
  readonly body: Uint8Array;
  /** The header of that name, in any case. */
  header(name: string): string | undefined;
  /** Throws if the body is not UTF-8. */
  text(): string;
  json(): Json;
  /** Checks the document against a shape. */
  json<const T extends Type>(type: T): Value<T>;
}

/**
 * Granted origins. Calls block and follow redirects. A failed connection throws `Retry`, and a
 * denied request `Abort`. No status throws.
 */
export const http: {
  request(method: string, url: string | { href: string }, options?: HttpOptions): HttpResponse;
  get(url: string | { href: string }, options?: HttpOptions): HttpResponse;
  post(url: string | { href: string }, options?: HttpOptions): HttpResponse;
};
