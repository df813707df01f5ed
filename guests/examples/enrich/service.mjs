// An inventory of sensors, which answers `GET /sensors/NAME`.

import { createServer } from "node:http";
import process from "node:process";

const sensors = new Map([
  ["/sensors/boiler", { site: "Tromsø", firmware: "4.10.1" }],
  ["/sensors/chiller", { site: "Bergen", firmware: "3.9.0" }],
  ["/sensors/turbine", { site: "Bergen", firmware: "4.2.0" }],
]);

const port = Number(process.env.PORT || 8080);

createServer((request, response) => {
  const sensor = sensors.get(request.url ?? "");
  response.writeHead(sensor ? 200 : 404, { "content-type": "application/json" });
  response.end(JSON.stringify(sensor ?? { error: "no such sensor" }));
}).listen(port, "127.0.0.1", () => console.log(`listening on http://127.0.0.1:${port}`));
