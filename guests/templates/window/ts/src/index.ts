// Counts each user's clicks in each window.

import { type Context, keyed } from "weir";

export default keyed({
  input: { user: "string", at: "timestamp" },
  outputs: { visits: { user: "string", start: "timestamp", end: "timestamp", clicks: "integer" } },
  // The host keeps a state for each window of each key. The methods get it as `this`.
  state: { clicks: "integer" },
  defaults: { clicks: 0n },

  onRow() {
    this.clicks += 1n;
  },
  onClose({ key, start, end }: Context<string>) {
    return { user: key, start, end, clicks: this.clicks };
  },
  // Only sessions need this, when a row joins two of them.
  merge(other) {
    this.clicks += other.clicks;
  },
});
