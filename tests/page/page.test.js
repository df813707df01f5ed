// The page as the binary in `WEIR` serves it. The tests share one host, which the last one stops.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { after, before, test } from "node:test";

import { ADMIN, component, newTab, startBrowser, startHost } from "./harness.js";

const NAME = "<img src=x onerror=alert(1)> #?%\u202eevil";
const SHOWN_NAME = NAME.replace("\u202e", "\\u{202e}");
const [ABORT, PRINT] = ["<img src=gone>", "<b>asleep</b>!"];

/** A component with the text `own` replaced by `words`, which must be the same length. */
function saying(folder, own, words) {
  return Buffer.from(component(folder).toString("latin1").replaceAll(own, words), "latin1");
}

const FILES = {
  "acme/probe.wasm": saying("tests/children/probe", "going to sleep", PRINT),
  "acme/in": "ok\n".repeat(20_000),
  "acme/flow.toml": `
    source = { type = 'file', path = 'in' }
    batch = { size = 10, concurrency = 1 }
    child = { component = 'probe.wasm', parameters = { does = 'sleep', millis = 250 } }
    dead_letter = { type = 'file', path = 'dead' }
    downstream = [
      { from = 'copy', type = 'child', name = '<i>again', component = 'probe.wasm' },
      { from = 'copy', type = 'file', path = '${"long".repeat(40)}' },
      { from = '<i>again.copy', type = 'discard' },
    ]`,
  "other/whole.wasm": saying("tests/children/whole", "it was told to", ABORT),
  "other/in": "abort\n",
  [`other/${NAME}.toml`]: `
    source = { type = 'file', path = 'in' }
    child = { component = 'whole.wasm' }
    downstream = [{ from = 'copies', type = 'discard' }, { from = 'counts', type = 'discard' }]`,
  "other/broken.toml": `"<script>${"wide".repeat(100)}" = 1`,
};

let host, browser, page;
const [requests, complaints] = [[], []];

async function open(token) {
  const tab = await newTab(browser, token);
  tab.on("request", (it) => requests.push(it.url()));
  tab.on("console", (it) => complaints.push(it.text()));
  tab.on("pageerror", (it) => complaints.push(it.message));
  tab.on("dialog", (it) => complaints.push(it.message()));
  await tab.goto(host.url);
  return tab;
}

/** Only a card in view is drawn. */
async function card(name) {
  const found = page.locator(".step", { has: page.locator(".name", { hasText: name }) });
  await found.scrollIntoViewIfNeeded();
  return found;
}

const shows = (within, selector, hasText) =>
  within.locator(selector, { hasText }).first().waitFor();
const texts = (within, selector) => within.locator(`${selector}:visible`).allTextContents();

before(async () => {
  const acme = "memory = '256MiB'\ndisk = '1GiB'\nsteps = 4";
  host = await startHost({ acme, other: "", idle: "" }, FILES);
  browser = await startBrowser();
  page = await open(ADMIN);
});

after(() => Promise.all([browser?.close(), host?.stop()]));

test("a chain runs from left to right, with its outputs on the edges", async () => {
  const flow = await card("flow");
  await shows(flow, ".node", "discard");
  const labels = [
    "file in",
    "probe",
    "<i>again",
    `file ${"long".repeat(40)}`,
    "discard",
    "file dead",
  ];
  assert.deepEqual(await texts(flow, ".node"), labels);
  assert.deepEqual(await texts(flow, ".output"), ["copy", "copy", "copy", "dead letters"]);
  const nodes = await flow.locator(".node").all();
  const [source, probe, again, file, discard] = await Promise.all(
    nodes.map((it) => it.boundingBox()),
  );
  assert(source.x < probe.x && probe.x < again.x && again.x < discard.x);
  assert(again.x === file.x && again.y + again.height < file.y);
});

test("a step with state shows its keys and watermark, and no other step does", async () => {
  const own = await startHost(
    { acme: "" },
    {
      "acme/visits.wasm": component("guests/examples/visits"),
      "acme/in": "user,at\nada,2025-01-31T12:00:35Z\nbob,2025-01-31T11:00:00Z\n",
      "acme/visits.toml": `
        source = { type = 'file', path = 'in', format = 'csv' }
        stop = { messages = 2 }
        downstream = [{ type = 'discard' }]
        [child]
        component = 'visits.wasm'
        state = { key = 'user', time = 'at', late = 'skip', window = { size = '1m' } }`,
    },
  );
  try {
    const tab = await newTab(browser, ADMIN);
    await tab.goto(own.url);
    await shows(tab, ".state", "finished");
    await shows(tab, ".watermark", "31/01/2025, 12:00:30");
    await shows(tab, ".watermark-lag", /^[\d,]+\sd$/);
    assert.deepEqual([await texts(tab, ".keys"), await texts(tab, ".late")], [["1"], ["1"]]);
    assert.deepEqual(await texts(await card("flow"), ".keys"), []);
    await tab.close();
  } finally {
    await own.stop();
  }
});

test("a busy step has counts and plots", async () => {
  const flow = await card("flow");
  await shows(flow, ".state", "running");
  await shows(flow, ".processed", /^[1-9]/);
  await shows(flow, ".latency text", /\d m?s$/);
  for (const line of ["rate", "p50", "p99"]) {
    await flow.locator(`path.${line}[d*=L]`).waitFor({ state: "attached" });
  }
  await flow.getByRole("img", { name: /^Throughput .* up to [1-9]/ }).waitFor();
});

test("an idle spell is a rate of zero and no latency", async () => {
  const lines = await page.evaluate(async () => {
    const { drawLatency, drawThroughput } = await import("./drawing.js");
    const samples = [-10, 100, 101, 200].map((second) => ({
      time: new Date(second * 1000).toISOString(),
      rate: 10,
      failure_rate: 0,
      latency_p50_seconds: 0.5,
      latency_p99_seconds: 1,
    }));
    const line = (draw, kind) => draw(samples, 300_000).querySelector(kind).getAttribute("d");
    return [line(drawThroughput, ".rate"), line(drawLatency, ".p50")];
  });
  assert.deepEqual(
    lines.map((it) => it.replaceAll(".0", "")),
    [
      "M0 100L99 100L100 0L101 0L102 100L199 100L200 0L201 100L300 100",
      "M100 50L101 50M200 50m-1 0h2",
    ],
  );
});

test("slow batches are one level line, up to now while the step is busy", async () => {
  const line = await page.evaluate(async () => {
    const { drawThroughput } = await import("./drawing.js");
    const samples = [280, 290].map((second) => ({
      time: new Date(second * 1000).toISOString(),
      seconds: 10,
      rate: 200,
      failure_rate: 0,
    }));
    return drawThroughput(samples, 300_000, 200).querySelector(".rate").getAttribute("d");
  });
  assert.equal(line.replaceAll(".0", ""), "M0 100L270 100L271 0L280 0L281 0L290 0L300 0");
});

test("a tenant's usage is shown against its limits", async () => {
  const acme = page.locator(".tenant", { hasText: "acme" });
  await shows(acme, ".memory", /^[1-9][\d.]*\sMiB of 256\sMiB$/);
  await shows(acme, ".disk", /^[1-9].* of 1\sGiB$/);
  await shows(acme, ".steps", "1 of 4");
  await shows(acme, ".cpu", /^\d+%$/);
});

test("errors are shown, and a tenant's markup stays text", async () => {
  const failing = await card(SHOWN_NAME);
  await shows(failing, ".state", "failed");
  await shows(failing, ".last-error", ABORT);
  await shows(failing, ".error-time", /\d\d:\d\d:\d\d/);
  await failing.locator("summary").click();
  await shows(failing, ".log", ABORT);

  const broken = await card("broken");
  await shows(broken, ".state", "invalid");
  await shows(broken, "pre", "<script>wide");

  const flow = await card("flow");
  await flow.locator("summary").click();
  await shows(flow, ".log", `child probe: ${PRINT}`);
  assert.equal(await page.locator("main :is(img, script, b, .chain i)").count(), 0);
});

test("a refresh keeps the selection and an open log", async () => {
  const flow = await card("flow");
  await flow.locator(".message", { hasText: PRINT }).last().selectText();
  for (let turn = 0; turn < 2; turn++) await page.waitForResponse(/flow\/logs/);
  assert.equal(await page.evaluate("getSelection().toString()"), PRINT);
  assert(await flow.locator(".log").isVisible());
});

test("the filters find steps by their words and by their trouble", async () => {
  await page.getByLabel("In trouble").check();
  assert.deepEqual((await texts(page, ".step .name")).sort(), [SHOWN_NAME, "broken"]);
  await page.getByLabel("Filter").fill("ACME flo");
  await shows(page, "#empty", "No step matches.");
  await page.getByLabel("In trouble").uncheck();
  assert.deepEqual(await texts(page, ".name"), ["acme", "flow"]);
  await page.getByLabel("Filter").clear();
});

test("long text does not widen a phone's page", async () => {
  await page.setViewportSize({ width: 360, height: 2400 });
  const overflowing = await page
    .locator("html, article")
    .evaluateAll((all) => all.filter((it) => it.scrollWidth > it.clientWidth).length);
  assert.equal(overflowing, 0);
});

test("a tenant's token shows no other tenant", async () => {
  const acme = await open("token-of-acme");
  await shows(acme, ".node", "probe");
  assert.deepEqual(await acme.locator(".name").allTextContents(), ["acme", "flow"]);
  await acme.close();

  const idle = await open("token-of-idle");
  await shows(idle, "#empty", "There are no steps.");
  assert.deepEqual(await idle.locator(".name").allTextContents(), ["idle"]);
  await idle.close();
});

test("nothing was asked of another origin, and the browser had no complaint", () => {
  assert.deepEqual([...new Set(requests.map((it) => new URL(it).origin))], [host.url]);
  assert.deepEqual(complaints, []);
});

test("it says when the host cannot be reached, and keeps what it knew", async () => {
  await host.stop("SIGKILL");
  await shows(page, "#notice[data-tone=bad]", "the host cannot be reached");
  assert.equal(await page.locator(".tenant").count(), 3);
});
