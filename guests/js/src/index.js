export { child } from "./child.js";
export { files } from "./files.js";
export { http } from "./http.js";
export { Recorder } from "./recorder.js";
export { Abort, Refuse, Retry, stop, to } from "./signals.js";
export { Timestamp } from "./timestamp.js";
export { optional } from "./types.js";
export { env } from "./variables.js";
