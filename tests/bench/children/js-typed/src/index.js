// The benchmark's work on typed rows. The host parses and writes the JSON.

import { child } from "weir";

export default child({
  input: { id: "integer", sensor: "string", celsius: "number", site: "string", ts: "integer" },
  outputs: {
    readings: {
      id: "integer",
      sensor: "string",
      fahrenheit: "number",
      site: "string",
      ts: "integer",
    },
  },

  transform({ id, sensor, celsius, site, ts }) {
    if (celsius < 10) return null;
    return { id, sensor, fahrenheit: celsius * 1.8 + 32.0, site: site.toUpperCase(), ts };
  },
});
