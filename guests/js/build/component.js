// Runs the bundle's top level in the engine, and freezes the result as a component.

/** @import { Places } from "../src/runner/places.js" */
/** @import { Bundled } from "./bundle.js" */
/** @import { Tools } from "./tools.js" */

import { cpSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";

import { authorsPlace, BUNDLE } from "../src/runner/places.js";
import { withAdvice } from "../src/runner/reasons.js";
import { PLACES } from "./bundle.js";
import { Problem } from "./problem.js";
import { SDK } from "./tools.js";

/**
 * @param {Tools} tools
 * @param {Bundled} bundled
 */
export async function componentOf(tools, { code, places, imports, isKeyed }) {
  const componentize = await tools.loadComponentize();
  const project = process.cwd();
  const sends = imports.some((name) => name.startsWith("wasi:http/"));
  // The engine splits its arguments at spaces, which the project's path may have.
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "weir-")));
  try {
    process.chdir(folder);
    writeFileSync(BUNDLE, code);
    writeFileSync(PLACES, `export default ${JSON.stringify(places)};`);
    writeWorld(imports, isKeyed);
    const { component } = await componentize({
      sourcePath: join(folder, BUNDLE),
      witPath: join(folder, "wit"),
      worldName: "guest",
      // Without the feature, the engine turns every import of wasi:http into a trap.
      disableFeatures: sends ? ["fetch-event"] : ["http", "fetch-event"],
    }).catch((/** @type {Error} */ error) => {
      throw new Problem(explain(error.message, places));
    });
    return component;
  } finally {
    process.chdir(project);
    rmSync(folder, { recursive: true, force: true });
  }
}

/**
 * The component imports only the interfaces that the bundle does.
 * @param {string[]} imports
 * @param {boolean} isKeyed
 */
function writeWorld(imports, isKeyed) {
  cpSync(join(SDK, "../../wit/child.wit"), "wit/deps/child.wit");
  cpSync(join(SDK, "../../wit/keyed/keyed.wit"), "wit/deps/keyed.wit");
  cpSync(join(SDK, "src/sandbox/wasi.wit"), "wit/wasi.wit");
  const world = isKeyed ? "weir:keyed/declaring-keyed-child" : "weir:child/declaring-child";
  const items = [`include ${world}@1.0.0;`, ...imports.map((name) => `import ${name};`)];
  writeFileSync("wit/guest.wit", `package weir:javascript;\nworld guest { ${items.join(" ")} }`);
}

/**
 * @param {string} report What the engine printed.
 * @param {Places} places
 */
function explain(report, places) {
  const cause = /weir-bundle\.js:\d+:\d+ (?:Mistake: )?(.*)/.exec(report)?.[1];
  if (cause === undefined) return `the engine cannot load the child\n${report.trimEnd()}`;
  const place = authorsPlace(report, places);
  return withAdvice(cause) + (place ? `\n  --> ${place}` : "");
}
