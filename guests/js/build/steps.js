import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";

import { NOT_KEYED } from "../src/problems.js";
import { bundle, usesKeyed } from "./bundle.js";
import { componentOf } from "./component.js";
import { checkTypes, installDependencies, readProject } from "./project.js";
import { loadTools } from "./tools.js";

/** @param {string} out */
export async function build(out) {
  const target = resolve(out);
  const project = readProject();
  const tools = await loadTools();
  installDependencies(project);
  const bundled = await bundle(tools, project.entry, await usesKeyed(tools, project.entry));
  checkTypes(project);
  const component = await componentOf(tools, bundled).catch(async (error) => {
    // The code uses `keyed`, but only running it shows that it exports a plain child.
    if (!error.message.startsWith(NOT_KEYED)) throw error;
    return componentOf(tools, await bundle(tools, project.entry, false));
  });

  // A step that watches the file must never see half of it.
  mkdirSync(dirname(target), { recursive: true });
  writeFileSync(`${target}.part`, component);
  renameSync(`${target}.part`, target);
}
