// Writes the README's picture to the path that it is given. Filling the plots takes five minutes.

import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";

import { ADMIN, component, newTab, startBrowser, startHost } from "./harness.js";

/** @type {(count: number, line: (index: number) => string) => string} */
const lines = (count, line) => Array.from({ length: count }, (_, index) => line(index)).join("\n");

/** Batches close by their bytes, so lines that swell and shrink make the rate vary. */
const note = (/** @type {number} */ index) =>
  "x".repeat(60 + 28 * Math.sin(index / 5000) + 12 * Math.sin(index / 1300));

/** @type {(count: number, celsius: (index: number) => number) => string} */
const readings = (count, celsius) =>
  `sensor,celsius,note\n${lines(count, (it) => `s${it % 8},${celsius(it)},${note(it)}`)}`;

/** @type {(file: string, millis: number, more: string) => string} */
const alerts = (file, millis, more) => `
  source = { type = 'file', path = '${file}', format = 'csv' }
  fields = { sensor = 'string', celsius = 'number' }
  batch = { max_bytes = '12KiB', concurrency = 1, prefetch = 128 }
  child = { component = 'alerts.wasm', parameters = { max_celsius = 90, abort_celsius = 150 } }
  dead_letter = { type = 'file', path = 'refused.jsonl' }
  downstream = [
    { from = 'alerts', type = 'file', path = 'alerts.csv' },
    { from = 'readings', type = 'child', component = 'archive.wasm', parameters = { does = 'sleep', millis = ${millis} } },
    { from = 'archive.copy', type = 'file', path = 'archive.csv' },
    ${more}
  ]`;

const probe = component("tests/children/probe");
const host = await startHost(
  {
    bakery: "memory = '128MiB'\ndisk = '64MiB'\nsteps = 4",
    fleet: "memory = '256MiB'\ndisk = '256MiB'\nsteps = 10",
    foundry: "memory = '128MiB'\ndisk = '32MiB'\nsteps = 2",
  },
  {
    "bakery/alerts.wasm": component("guests/examples/alerts"),
    "bakery/totals.wasm": component("guests/examples/totals"),
    "bakery/archive.wasm": probe,
    "bakery/ovens.csv": readings(200_000, (it) => 60 + (it % 35)),
    "bakery/ovens.toml": alerts(
      "ovens.csv",
      210,
      `{ from = 'readings', type = 'child', component = 'totals.wasm' },
       { from = 'totals.totals', type = 'file', path = 'totals.csv' }`,
    ),

    "fleet/relay.wasm": probe,
    "fleet/positions.log": lines(200_000, (it) => `van-${it % 40} ${note(it * 2 + 9000)}`),
    "fleet/positions.toml": `
      source = { type = 'file', path = 'positions.log' }
      batch = { max_bytes = '3KiB', concurrency = 1, prefetch = 128 }
      child = { component = 'relay.wasm', parameters = { does = 'sleep', millis = 150 } }
      downstream = [{ type = 'file', path = 'tracks.log' }]`,

    "foundry/alerts.wasm": component("guests/examples/alerts"),
    "foundry/archive.wasm": probe,
    "foundry/cooling.csv": readings(20_000, (it) => (it === 17_000 ? 163 : 60 + (it % 35))),
    "foundry/cooling.toml": alerts("cooling.csv", 600, ""),
  },
);
try {
  await sleep(310_000);
  const browser = await startBrowser();
  try {
    const page = await newTab(browser, ADMIN);
    await page.setViewportSize({ width: 1280, height: 1400 });
    await page.goto(host.url);
    await page.locator(".tenant .cpu", { hasText: "%" }).first().waitFor();
    await page.locator(".step .state", { hasText: "failed" }).waitFor();
    const clip = (await page.locator("body").boundingBox()) ?? undefined;
    await page.screenshot({ path: process.argv[2], clip });
  } finally {
    await browser.close();
  }
} finally {
  await host.stop();
}
