// The bundle's entry for a keyed child, in place of `main.js`.

import { finishLoading } from "./globals.js";
import "./keyed-warm.js";

import exported from "weir:author";
import places from "weir:places";

import { keyedSignatureOf } from "../keyed/keyed.js";
import { KeyedRunner } from "../keyed/runner.js";

const runner = new KeyedRunner(keyedSignatureOf(exported), places);
finishLoading();

export const inputDeclaration = { inputFields: () => runner.input.declare() };

export const keyedTransformation = {
  init: runner.init.bind(runner),
  transform: runner.transform.bind(runner),
};
