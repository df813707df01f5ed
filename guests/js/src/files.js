import { listFolder, readFile, writeFile } from "#host/files";

import { toBytes, toText } from "./text.js";

/** @type {typeof import("../weir.js").files} */
export const files = {
  read: (path) => readFile(path),
  readText: (path) => toText(readFile(path)).replace(/^\ufeff/, ""),
  write: (path, data) => writeFile(path, toBytes(data), false),
  append: (path, data) => writeFile(path, toBytes(data), true),
  list: (path) => listFolder(path).sort(),
};
