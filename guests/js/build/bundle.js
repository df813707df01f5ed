// Makes one module of the author's code, its packages and the SDK.

/** @import { BuildFailure, Message, Plugin } from "esbuild" */
/** @import { Places } from "../src/runner/places.js" */
/** @import { Tools } from "./tools.js" */

import { realpathSync } from "node:fs";
import { isBuiltin } from "node:module";
import { isAbsolute, join, relative, resolve, sep } from "node:path";

import { BUNDLE } from "../src/runner/places.js";
import { AS_CALLS, spellOutProperties } from "./patterns.js";
import { Problem } from "./problem.js";
import { SDK } from "./tools.js";

/** @typedef {{ code: string, places: Places, imports: string[], isKeyed: boolean }} Bundled */

export const PLACES = "places.js";

const PACKAGE = /.*node_modules\/((?:@[^/]+\/)?[^/]+)/;

/**
 * Whether the author's code uses `keyed`. The bundler drops that module if nothing does.
 * @param {Tools} tools
 * @param {string} entry
 */
export async function usesKeyed(tools, entry) {
  const { inputs } = (await link(tools, entry, "main.js")).metafile.outputs[BUNDLE];
  const keyed = realpathSync(join(SDK, "src/keyed/keyed.js"));
  return Object.entries(inputs).some(([path, it]) => it.bytesInOutput && resolve(path) === keyed);
}

/**
 * @param {Tools} tools
 * @param {string} entry
 * @param {boolean} isKeyed
 * @returns {Promise<Bundled>}
 */
export async function bundle(tools, entry, isKeyed) {
  const built = await link(tools, entry, isKeyed ? "keyed-main.js" : "main.js");
  for (const warning of built.warnings) console.error(`warning: ${explain(warning, entry)}`);

  const [map, code] = built.outputFiles.map(({ text }) => text);
  const imports = built.metafile.outputs[BUNDLE].imports.map(({ path }) => path);
  return {
    code: spellOutProperties(tools, code),
    places: placesOf(tools, map),
    imports: [...new Set(imports.filter((path) => path.startsWith("wasi:")))],
    isKeyed,
  };
}

/**
 * @param {Tools} tools
 * @param {string} entry
 * @param {string} main The SDK's module that imports the author's.
 */
function link(tools, entry, main) {
  return tools.esbuild
    .build({
      entryPoints: [join(SDK, "src/sandbox", main)],
      outfile: BUNDLE,
      write: false,
      bundle: true,
      format: "esm",
      target: "es2024",
      // Packages offer code without Node's modules under these names.
      platform: "browser",
      conditions: ["weir-sandbox", "worker", "module"],
      define: { "process.env.NODE_ENV": '"production"', global: "globalThis" },
      supported: { using: true, ...AS_CALLS },
      external: ["wasi:*"],
      plugins: [linker(entry)],
      sourcemap: "external",
      sourcesContent: false,
      metafile: true,
      logLevel: "silent",
      logOverride: { "import-is-undefined": "error" },
    })
    .catch((/** @type {BuildFailure} */ failure) => {
      if (!failure.errors) throw failure;
      const explained = onePerPackage(failure.errors).map((error) => explain(error, entry));
      throw new Problem(explained.join("\nerror: "));
    });
}

/**
 * `weir` is always the SDK that builds the child, whatever is installed.
 * @param {string} entry
 * @returns {Plugin}
 */
function linker(entry) {
  return {
    name: "weir",
    setup(build) {
      const index = join(SDK, "src/index.js");
      build.onResolve({ filter: /^weir$/ }, () => ({ path: index, sideEffects: false }));
      build.onResolve({ filter: /^weir:author$/ }, () => ({ path: resolve(entry) }));
      build.onResolve({ filter: /^weir:places$/ }, () => ({ path: `./${PLACES}`, external: true }));
    },
  };
}

/** @param {Message} message */
function packageOf({ location }) {
  return PACKAGE.exec(location?.file ?? "")?.[1];
}

/**
 * Reports one error per unusable package.
 * @param {Message[]} errors
 */
function onePerPackage(errors) {
  const owners = errors.map(packageOf);
  return errors.filter((_, at) => owners[at] === undefined || owners.indexOf(owners[at]) === at);
}

/**
 * @param {Message} message
 * @param {string} entry
 */
function explain(message, entry) {
  const { text, location } = message;
  if (location?.lineText.includes('"weir:author"')) {
    return `${entry} has no default export; write \`export default child({ input, outputs, transform })\``;
  }
  const owner = packageOf(message);
  const missing = /^Could not resolve "([^.].*)"$/.exec(text)?.[1];
  const subject = owner ? `the package \`${owner}\`` : "the child";
  let cause = text.replace(/ in "[^"]*guests\/js\/src\/index.js"/, ' in "weir"');
  if (missing !== undefined && isBuiltin(missing)) {
    const fix = owner
      ? "choose a package that works in browsers"
      : "`weir` has `files`, `http` and `env`";
    cause = `${subject} needs Node's module \`${missing}\`, which the sandbox lacks; ${fix}`;
  } else if (missing !== undefined) {
    cause = `${subject} imports \`${missing}\`, which is not installed; add it with \`npm install\``;
  } else if (/\.node"/.test(text)) {
    cause = `${subject} needs native code, which the sandbox cannot run; choose a package in plain JavaScript`;
  }
  if (!location) return cause;
  const { file, line, column, lineText } = location;
  const where = `${cause}\n  --> ${file}:${line}:${column + 1}`;
  // A minified line would fill the screen.
  if (lineText.length > 200) return where;
  return `${where}\n   | ${lineText}\n   | ${lineText.slice(0, column).replace(/[^\t]/g, " ")}^`;
}

/**
 * @param {Tools} tools
 * @param {string} sourceMap
 */
function placesOf({ sourceMaps }, sourceMap) {
  const map = new sourceMaps.TraceMap(sourceMap);
  const authors = new Set(map.resolvedSources.filter(isAuthors));
  /** @type {Places} */
  const places = {};
  sourceMaps.eachMapping(map, ({ generatedLine, generatedColumn, source, originalLine }) => {
    if (source === null || !authors.has(source)) return;
    const parts = (places[generatedLine] ??= []);
    const place = `${source}:${originalLine}`;
    if (parts.at(-1)?.[1] !== place) parts.push([generatedColumn + 1, place]);
  });
  return places;
}

/** @param {string} source */
function isAuthors(source) {
  const fromSdk = relative(SDK, source);
  return !PACKAGE.test(source) && (fromSdk.startsWith(`..${sep}`) || isAbsolute(fromSdk));
}
