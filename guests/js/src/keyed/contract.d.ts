// The types of `keyed.wit`, as the engine's bindings spell them.

import type { Batch, Column, Emitted, Field, Output, Setup as Plain } from "../runner/contract.js";

export interface Setup extends Plain {
  key: Field[];
  windows: "none" | "fixed" | "sessions";
}

export interface Declaration {
  outputs: Output[];
  state: Field[];
  defaults: Batch;
  hasTimers: boolean;
}

export interface States {
  slots: Uint32Array;
  values: Batch;
  timers: Column;
}

export interface Events {
  kinds: Uint8Array;
  slots: Uint32Array;
  operands: Uint32Array;
  times: BigInt64Array;
  starts: BigInt64Array;
  ends: BigInt64Array;
}

export interface Call {
  rows: Batch;
  keys: Batch;
  states: States;
  events: Events;
}

export interface Outcome {
  outputs: Emitted[];
  states: States;
  stop?: string;
}

export type Failure =
  | { tag: "refused"; val: { event: number; retry: boolean; reason: string } }
  | { tag: "abort"; val: string };
