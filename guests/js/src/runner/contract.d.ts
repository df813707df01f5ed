// The types of `child.wit`, as the engine's bindings spell them.

import type { FieldType } from "../../weir.js";

export interface Field {
  name: string;
  type: FieldType;
}

export interface Packed {
  offsets: Uint32Array;
  data: Uint8Array;
}

export interface Pairs {
  offsets: Uint32Array;
  names: Packed;
  values: Packed;
  present?: Uint8Array;
}

export type Values =
  | { tag: "bits"; val: Uint8Array }
  | { tag: "integers"; val: BigInt64Array }
  | { tag: "numbers"; val: Float64Array }
  | { tag: "packed"; val: Packed }
  | { tag: "pairs"; val: Pairs };

export interface Column {
  values: Values;
  present?: Uint8Array;
}

export interface Batch {
  rows: number;
  columns: Column[];
}

export interface Setup {
  parameters: string;
  input: Field[];
}

export interface Output {
  name: string;
  fields: Field[];
}

export interface Emitted {
  records: Batch;
  origins?: Uint32Array;
}

export interface Refusal {
  row: number;
  retry: boolean;
  reason: string;
}

export interface Outcome {
  outputs: Emitted[];
  refused: Refusal[];
  stop?: string;
}

export interface Failure {
  tag: "retry" | "invalid" | "abort";
  val: string;
}

export type Answer<Ok, Err> = { tag: "ok"; val: Ok } | { tag: "err"; val: Err };
