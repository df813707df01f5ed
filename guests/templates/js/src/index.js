import { child } from "weir";

export default child({
  input: { sensor: "string", celsius: "number" },
  parameters: { max_celsius: "number" },
  outputs: { alerts: { sensor: "string", over: "number" } },

  transform({ sensor, celsius }, { max_celsius }) {
    const over = celsius - max_celsius;
    return over > 0 ? { sensor, over } : null;
  },
});
