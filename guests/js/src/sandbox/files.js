/** @import { Descriptor, DescriptorFlags, OpenFlags } from "wasi:filesystem/types@0.2.10" */

import { getDirectories } from "wasi:filesystem/preopens@0.2.10";
import { filesystemErrorCode } from "wasi:filesystem/types@0.2.10";

import { requireHost } from "./loading.js";
import { payloadOf, readAll, streamErrorOf, writeAll } from "./streams.js";

const NOT_GRANTED = "it is not granted; see `child.allow.dirs`";

/** @type {Record<string, string>} */
const CAUSES = {
  access: NOT_GRANTED,
  "not-permitted": NOT_GRANTED,
  "read-only": NOT_GRANTED,
  "no-entry": "it does not exist, or its folder is not in `child.allow.dirs`",
  "is-directory": "it is a folder",
  "not-directory": "it is not a folder",
};

/** @type {{ folder: Descriptor, parts: string[] }[] | undefined} */
let granted;

/** @param {string} path */
export function readFile(path) {
  return opened("read", path, {}, { read: true }, (file) => {
    using stream = file.readViaStream(0n);
    return readAll(stream);
  });
}

/**
 * @param {string} path
 * @param {Uint8Array} data
 * @param {boolean} appends
 */
export function writeFile(path, data, appends) {
  opened("write", path, { create: true, truncate: !appends }, { write: true }, (file) => {
    using stream = appends ? file.appendViaStream() : file.writeViaStream(0n);
    writeAll(stream, data);
  });
}

/** @param {string} path */
export function listFolder(path) {
  return opened("list", path, { directory: true }, { read: true }, (folder) => {
    using entries = folder.readDirectory();
    const names = [];
    for (let entry; (entry = entries.readDirectoryEntry());) names.push(entry.name);
    return names;
  });
}

/**
 * @template T
 * @param {string} verb
 * @param {string} path
 * @param {OpenFlags} how
 * @param {DescriptorFlags} access
 * @param {(file: Descriptor) => T} use
 */
function opened(verb, path, how, access, use) {
  requireHost("`files`");
  const parts = partsOf(path);
  granted ??= getDirectories()
    .map(([folder, name]) => ({ folder, parts: partsOf(name) }))
    .sort((a, b) => b.parts.length - a.parts.length);
  const base = granted.find((it) => it.parts.every((part, at) => part === parts[at]));
  if (!base) throw new Error(`cannot ${verb} \`${path}\`: ${NOT_GRANTED}`);
  try {
    const within = parts.slice(base.parts.length).join("/") || ".";
    using file = base.folder.openAt({ symlinkFollow: true }, within, how, access);
    return use(file);
  } catch (error) {
    throw new Error(`cannot ${verb} \`${path}\`: ${causeOf(error)}`, { cause: error });
  }
}

/** @param {string} path */
function partsOf(path) {
  if (typeof path !== "string") throw new TypeError("a path must be a string");
  return path.split("/").filter((part) => part !== "" && part !== ".");
}

/** @param {unknown} error */
function causeOf(error) {
  using failure = streamErrorOf(error)?.val;
  const code = failure ? filesystemErrorCode(failure) : payloadOf(error);
  return typeof code === "string" ? (CAUSES[code] ?? code) : "the host gave no cause";
}
