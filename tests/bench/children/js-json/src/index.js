// The benchmark's work, with the JSON in the child.

import { child } from "weir";

export default child({
  input: { message: "json" },
  outputs: { readings: { message: "json" } },

  transform({ message: { id, sensor, celsius, site, ts } }) {
    if (celsius < 10) return null;
    const fahrenheit = celsius * 1.8 + 32.0;
    return { message: { id, sensor, fahrenheit, site: site.toUpperCase(), ts } };
  },
});
