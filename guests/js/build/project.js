// The author's project, which is the current folder.

import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import process from "node:process";

import { digestOf, npm } from "./npm.js";
import { Problem } from "./problem.js";

/** @typedef {{ entry: string, dependencies: string[] }} Project */

const ENTRIES = ["src/index.ts", "src/index.js"];
const OTHER_LOCKS = ["pnpm-lock.yaml", "yarn.lock", "bun.lock", "bun.lockb"];
const STAMP = "node_modules/.weir-installed";
const TSC = "node_modules/typescript/bin/tsc";

/** @returns {Project} */
export function readProject() {
  let manifest;
  try {
    manifest = Object(JSON.parse(readFileSync("package.json", "utf8")));
  } catch (error) {
    throw new Problem(`cannot read \`package.json\`: ${/** @type {Error} */ (error).message}`);
  }
  const candidates = typeof manifest.main === "string" ? [manifest.main] : ENTRIES;
  const entry = candidates.find((path) => existsSync(path));
  if (entry === undefined) {
    throw new Problem(
      `there is no \`${candidates.join("` or `")}\`; name the child's file as \`main\` in \`package.json\``,
    );
  }
  const dependencies = Object.keys({ ...manifest.dependencies, ...manifest.devDependencies });
  return { entry, dependencies };
}

/** @param {Project} project */
export function installDependencies({ dependencies }) {
  // npm would undo the work of another package manager.
  if (dependencies.length === 0 || OTHER_LOCKS.some((lock) => existsSync(lock))) return;
  if (existsSync(STAMP) && readFileSync(STAMP, "utf8") === digestOf(".")) return;
  npm(["install"], ".", "the project's dependencies");
  mkdirSync("node_modules", { recursive: true });
  writeFileSync(STAMP, digestOf("."));
}

/**
 * The bundler only strips types. A project that depends on TypeScript has them checked too.
 * @param {Project} project
 */
export function checkTypes({ dependencies }) {
  if (!dependencies.includes("typescript") || !existsSync("tsconfig.json") || !existsSync(TSC))
    return;
  const { status, stdout, stderr } = spawnSync(process.execPath, [TSC, "--noEmit"], {
    encoding: "utf8",
  });
  if (status !== 0) throw new Problem(`the types do not check\n${(stdout + stderr).trimEnd()}`);
}
