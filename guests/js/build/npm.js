import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import process from "node:process";

import { Problem } from "./problem.js";

const UNREACHABLE = /\b(ENOTFOUND|EAI_AGAIN|ECONN[A-Z]+|ETIMEDOUT|ENETUNREACH|ENOTCACHED)\b/;
// Packages' install scripts build native code, which no child can use.
const FLAGS = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];

/**
 * @param {string[]} command
 * @param {string} folder
 * @param {string} what Names what is installed.
 */
export function npm(command, folder, what) {
  console.error(`installing ${what}`);
  const { error, status, stderr } = spawnSync("npm", [...command, ...FLAGS], {
    cwd: folder,
    encoding: "utf8",
    shell: process.platform === "win32",
  });
  if (error) {
    throw new Problem(
      `cannot run npm (${error.message}); it comes with Node from https://nodejs.org, ` +
        "or as your system's package `npm`",
    );
  }
  if (status === 0) return;
  const cause = UNREACHABLE.test(stderr)
    ? "npm cannot reach its registry; check the network, or name a mirror with `npm config set registry URL`"
    : "npm failed";
  throw new Problem(`cannot install ${what}: ${cause}\n${stderr.trimEnd()}`);
}

/**
 * Changes when the `package.json` or the lock file in a folder does.
 * @param {string} folder
 */
export function digestOf(folder) {
  const hash = createHash("sha256").update(`${process.platform} ${process.arch}`);
  for (const file of [`${folder}/package.json`, `${folder}/package-lock.json`]) {
    if (existsSync(file)) hash.update(readFileSync(file));
  }
  return hash.digest("hex").slice(0, 16);
}
