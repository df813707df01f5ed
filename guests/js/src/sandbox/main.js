// The bundle's entry. It runs once, when the child is built, and the engine is then frozen.

import { finishLoading } from "./globals.js";
import "./warm.js";

import exported from "weir:author";
import places from "weir:places";

import { signatureOf } from "../child.js";
import { Runner } from "../runner/runner.js";

const runner = new Runner(signatureOf(exported), places);
finishLoading();

export const inputDeclaration = { inputFields: () => runner.input.declare() };

export const childTransformation = {
  init: runner.init.bind(runner),
  transform: runner.transform.bind(runner),
};
