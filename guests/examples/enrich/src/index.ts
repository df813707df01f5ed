// Adds what an inventory service knows of each reading's sensor.

import { compare } from "compare-versions";
import { child, http, Refuse, Retry, type Value } from "weir";

const entry = { site: "string", firmware: "string" } as const;

// Each batch gets a fresh instance, so this saves requests and never goes stale.
const entries = new Map<string, Value<typeof entry>>();

export default child({
  input: { sensor: "string", celsius: "number" },
  parameters: { inventory: "string", min_firmware: "string" },
  outputs: {
    readings: { sensor: "string", celsius: "number", site: "string", outdated: "boolean" },
  },

  transform(reading, { inventory, min_firmware }) {
    const found = entries.get(reading.sensor) ?? lookUp(inventory, reading.sensor);
    entries.set(reading.sensor, found);
    return { ...reading, site: found.site, outdated: compare(found.firmware, min_firmware, "<") };
  },
});

function lookUp(inventory: string, sensor: string): Value<typeof entry> {
  const response = http.get(`${inventory}/sensors/${encodeURIComponent(sensor)}`);
  if (response.status === 404) throw new Refuse("the inventory has no such sensor");
  if (!response.ok) throw new Retry(`the inventory answered ${response.status}`);
  return response.json(entry);
}
