import { child, type Emitted, type Row } from "weir";

const reading = { sensor: "string", celsius: "number" } as const;
const alert = { sensor: "string", over: "number" } as const;

export default child({
  input: reading,
  parameters: { max_celsius: "number" },
  outputs: { alerts: alert },
  transform: (row, { max_celsius }) => alertFor(row, max_celsius),
});

function alertFor(row: Row<typeof reading>, limit: number): Emitted<typeof alert> | null {
  const over = row.celsius - limit;
  return over > 0 ? { sensor: row.sensor, over } : null;
}
