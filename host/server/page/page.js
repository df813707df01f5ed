// Polls the admin API, and changes the page in place so that scroll and selection survive.

import { SPAN, drawChain, drawLatency, drawThroughput, plain } from "./drawing.js";

/**
 * @typedef {{ name: string, restarts: number, memory_bytes: number, last_error: string | null,
 *   last_error_at: string | null }} Common
 * @typedef {Common & { up: boolean, cpu_seconds: number, memory_limit_bytes: number,
 *   disk_bytes: number, disk_limit_bytes: number, steps: number, steps_limit: number,
 *   log_lines_dropped: number }} Tenant
 * @typedef {Common & Record<(typeof COUNTS)[number], number> & { tenant: string, state: string,
 *   reason: string | null, problem: string | null, rate: number, lag: number | null,
 *   swaps: number, chain: import("./drawing.js").Link[] }} Step
 * @typedef {{ id: number, time: string, level: string, child: string | null,
 *   message: string }} Entry
 * @typedef {{ step: Step, chain?: string, isInView?: boolean, isLoading?: boolean }} Card
 */

const COUNTS = /** @type {const} */ ([
  "read",
  "processed",
  "filtered",
  "failed",
  "emitted",
  "in_flight",
]);
const [PERIOD_MS, PATIENCE_MS, MOST_REQUESTS, LOG_LINES] = [2000, 10_000, 4, 100];

/** @type {(selector: string, within?: ParentNode) => HTMLElement} */
const find = (selector, within = document) =>
  /** @type {HTMLElement} */ (within.querySelector(selector));
const filter = /** @type {HTMLInputElement} */ (find("#filter"));
const troubled = /** @type {HTMLInputElement} */ (find("#troubled"));

/** @type {WeakMap<Element, Card>} */
const cards = new WeakMap();
/** @type {Set<HTMLElement>} Cards that wait for their history and log. */
const waiting = new Set();
/** @type {{ tenants: Tenant[], at: number } | undefined} */
let latest;
let [requests, skew, timer, isPolling] = [0, 0, 0, false];

const now = () => Date.now() + skew;
const count = new Intl.NumberFormat("en").format;
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
/** @type {(amount: number, noun: string) => string} */
const some = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
/** @type {(amounts: Record<string, number>) => string} Leaves out those of which there are none. */
const tally = (amounts) =>
  Object.entries(amounts)
    .flatMap(([noun, it]) => (it ? some(it, noun) : []))
    .join(" · ");
/** @type {(it: Common) => boolean} */
const hasRecentError = (it) => now() - Date.parse(it.last_error_at ?? "") < SPAN * 1000;
/** @type {(element: HTMLElement) => boolean} */
const isTroubled = (element) => ["warn", "bad"].includes(element.dataset.tone ?? "");

/** @param {number} amount */
function bytes(amount) {
  const power = Math.min(4, Math.floor(Math.log2(amount || 1) / 10));
  return `${rough(amount / 1024 ** power)}\u00a0${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {string} path */
async function get(path) {
  // `fetch` refuses a relative URL if the page's own has a login in it.
  const url = new URL(`v1/${path}`, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {
    throw new Error("the host cannot be reached");
  });
  if (!response.ok) {
    const refusal = await response.json().catch(() => null);
    throw new Error(refusal?.error ?? `the answer was HTTP ${response.status}`);
  }
  // Times are by the host's clock, which the header gives to the second.
  const ahead = Date.parse(response.headers.get("date") ?? "") + 500 - Date.now();
  if (Math.abs(ahead - skew) > 1500) skew = ahead;
  return response.json();
}

/**
 * The one way by which text gets into the page. Text that is unchanged stays selected.
 * @type {(within: ParentNode, texts: Record<string, string | null>) => void}
 */
function write(within, texts) {
  for (const [selector, text] of Object.entries(texts)) {
    const [element, shown] = [find(selector, within), plain(text ?? "")];
    if (element.textContent !== shown) element.textContent = shown;
  }
}

/**
 * Gives `list` a copy of `template` for each item, and leaves alone those that it has.
 * @type {<T>(list: HTMLElement, template: string, items: T[], keyOf: (it: T) => string,
 *   show: (element: HTMLElement, it: T) => void) => void}
 */
function sync(list, template, items, keyOf, show) {
  const [keys, kept] = [new Set(items.map(keyOf)), new Map()];
  for (const element of /** @type {HTMLElement[]} */ ([...list.children])) {
    if (keys.has(element.dataset.key ?? "")) kept.set(element.dataset.key, element);
    else (viewport.unobserve(element), element.remove());
  }
  const model = find("*", /** @type {HTMLTemplateElement} */ (find(template)).content);
  let next = list.firstElementChild;
  for (const item of items) {
    const element = kept.get(keyOf(item)) ?? document.importNode(model, true);
    if (element === next) next = element.nextElementSibling;
    else list.insertBefore(element, next).dataset.key = keyOf(item);
    show(element, item);
  }
}

/** @param {Common} it */
function lastError(it) {
  const time = it.last_error_at ? `, ${new Date(it.last_error_at).toLocaleString()}` : "";
  return { ".error-time": `Last error${time}`, ".last-error": it.last_error };
}

/** @type {(element: HTMLElement, tenant: Tenant, cores: number) => void} */
function showTenant(element, tenant, cores) {
  element.dataset.tone = !tenant.up ? "bad" : hasRecentError(tenant) ? "warn" : "good";
  write(element, {
    ".name": tenant.name,
    ".state": tenant.up ? "up" : "down",
    // It is below zero across a restart, and no number at the first poll.
    ".cpu": tenant.up && cores >= 0 ? `${Math.round(cores * 100)}%` : "–",
    ".remarks": tally({ restart: tenant.restarts, "dropped log line": tenant.log_lines_dropped }),
    ...lastError(tenant),
  });
  for (const [selector, used, limit, say] of /** @type {const} */ ([
    [".memory", tenant.memory_bytes, tenant.memory_limit_bytes, bytes],
    [".disk", tenant.disk_bytes, tenant.disk_limit_bytes, bytes],
    [".steps", tenant.steps, tenant.steps_limit, count],
  ])) {
    write(element, { [selector]: `${say(used)} of ${say(limit)}` });
    const bar = find(`${selector}-bar`, element);
    bar.style.setProperty("--used", `${Math.round((100 * used) / (limit || 1))}%`);
    bar.dataset.tone = used > 0.9 * limit ? "warn" : "";
  }
}

/** @type {(element: HTMLElement, step: Step, isDown: boolean) => void} */
function showStep(element, step, isDown) {
  /** @type {Card} */
  const card = Object.assign(cards.get(element) ?? {}, { step });
  cards.set(element, card);
  viewport.observe(element);
  const isBroken = isDown || ["failed", "invalid"].includes(step.state);
  const calm = step.state === "running" ? "good" : "";
  element.dataset.tone = isBroken ? "bad" : step.problem || hasRecentError(step) ? "warn" : calm;
  write(element, {
    ".owner": step.tenant,
    ".name": step.name,
    ".state": isDown ? "tenant down" : step.state,
    ".remarks": tally({ restart: step.restarts, swap: step.swaps }),
    // A failure is logged too, and once is enough to read it.
    ".reason": step.last_error?.includes(step.reason ?? "") ? null : step.reason,
    ".problem": step.problem,
    ...lastError(step),
  });
  if (card.isInView) want(element);
}

/** @type {(element: HTMLElement, step: Step) => void} */
function showCounts(element, step) {
  find(".failed", element).dataset.tone = step.failed ? "bad" : "";
  write(element, {
    ...Object.fromEntries(COUNTS.map((it) => [`.${it}`, count(step[it])])),
    ".rate": `${step.rate < 100 ? rough(step.rate) : count(Math.round(step.rate))}/s`,
    ".lag": step.lag === null ? "–" : count(step.lag),
    ".memory": bytes(step.memory_bytes),
  });
}

/** @type {(log: HTMLElement, entries: Entry[]) => void} */
function showLog(log, entries) {
  // It holds still for someone who has scrolled back or is selecting.
  if (log.scrollHeight - log.scrollTop - log.clientHeight > 8) return;
  if (getSelection()?.type === "Range" && getSelection()?.containsNode(log, true)) return;
  sync(
    log,
    "#entry",
    entries,
    (it) => `${it.id} ${it.time}`,
    (line, it) => {
      line.dataset.tone = { warn: "warn", error: "bad" }[it.level] ?? "";
      write(line, {
        ".time": new Date(it.time).toLocaleTimeString(),
        // A child must not pass for Weir, whatever its name.
        ".speaker": it.child === null ? it.level : `child ${it.child}:`,
        ".message": it.message,
      });
    },
  );
  log.scrollTop = log.scrollHeight;
}

/** @type {(element: HTMLElement, card: Card) => Promise<void>} */
async function load(element, { step }) {
  const path = `tenants/${encodeURIComponent(step.tenant)}/steps/${encodeURIComponent(step.name)}`;
  try {
    const samples = await get(`${path}/history`);
    find(".throughput", element).replaceChildren(drawThroughput(samples, now()));
    find(".latency", element).replaceChildren(drawLatency(samples, now()));
    if (find("details", element).hasAttribute("open")) {
      showLog(find(".log", element), await get(`${path}/logs?count=${LOG_LINES}`));
    }
    write(element, { ".unavailable": null });
  } catch (error) {
    write(element, { ".unavailable": `Not up to date: ${/** @type {Error} */ (error).message}.` });
  }
}

/** @param {HTMLElement} element A card in view. No other is drawn or asked about. */
function want(element) {
  const card = /** @type {Card} */ (cards.get(element));
  showCounts(element, card.step);
  const chain = JSON.stringify(card.step.chain);
  if (card.chain !== chain) find(".chain", element).replaceChildren(drawChain(card.step.chain));
  card.chain = chain;
  waiting.add(element);
  loadWaiting();
}

function loadWaiting() {
  for (const element of waiting) {
    const card = /** @type {Card} */ (cards.get(element));
    if (requests >= MOST_REQUESTS || card.isLoading) continue;
    waiting.delete(element);
    if (!card.isInView || !element.isConnected || document.hidden) continue;
    [requests, card.isLoading] = [requests + 1, true];
    load(element, card).finally(() => {
      [requests, card.isLoading] = [requests - 1, false];
      loadWaiting();
    });
  }
}

const viewport = new IntersectionObserver(
  (changes) => {
    for (const { target, isIntersecting } of changes) {
      /** @type {Card} */ (cards.get(target)).isInView = isIntersecting;
      if (isIntersecting) want(/** @type {HTMLElement} */ (target));
    }
  },
  { rootMargin: "300px" },
);

function applyFilter() {
  if (!latest) return;
  const words = filter.value.toLowerCase().split(/\s+/);
  /** @type {(element: HTMLElement) => boolean} */
  const matches = (element) => {
    const text = `${element.dataset.key} ${find(".state", element).textContent}`.toLowerCase();
    return words.every((it) => text.includes(it)) && (!troubled.checked || isTroubled(element));
  };
  const steps = /** @type {HTMLElement[]} */ ([...find("#steps").children]);
  const tenants = /** @type {HTMLElement[]} */ ([...find("#tenants").children]);
  for (const it of steps) it.toggleAttribute("hidden", !matches(it));
  const owners = new Set(steps.flatMap((it) => (it.hidden ? [] : cards.get(it)?.step.tenant)));
  for (const it of tenants) it.hidden = !matches(it) && !owners.has(it.dataset.key);

  const troubles = [...tenants, ...steps].filter(isTroubled).length;
  const lack = steps.length ? "No step matches." : "There are no steps.";
  write(document, { "#troubles": count(troubles), "#empty": owners.size ? null : lack });
  find("#troubles").dataset.tone = troubles ? "bad" : "";
  document.title = troubles ? `Weir: ${count(troubles)} in trouble` : "Weir";
}

/** @param {{ tenants: Tenant[], steps: Step[] }} status */
function show({ tenants, steps }) {
  const before = new Map(latest?.tenants.map((it) => [it.name, it.cpu_seconds]));
  const seconds = (Date.now() - (latest?.at ?? NaN)) / 1000;
  latest = { tenants, at: Date.now() };
  sync(
    find("#tenants"),
    "#tenant",
    tenants,
    (it) => it.name,
    (element, it) =>
      showTenant(element, it, (it.cpu_seconds - (before.get(it.name) ?? NaN)) / seconds),
  );
  const down = new Set(tenants.filter((it) => !it.up).map((it) => it.name));
  sync(
    find("#steps"),
    "#step",
    steps,
    (it) => `${it.tenant}/${it.name}`,
    (element, it) => showStep(element, it, down.has(it.tenant)),
  );
  const summary = `${some(tenants.length, "tenant")} · ${some(steps.length, "step")}`;
  write(document, { "#summary": summary, "#notice": null });
  applyFilter();
}

async function poll() {
  clearTimeout(timer);
  if (document.hidden || isPolling) return;
  isPolling = true;
  try {
    show(await get("status"));
  } catch (error) {
    const age = latest ? ` This is how it was at ${new Date(latest.at).toLocaleTimeString()}.` : "";
    const cause = /** @type {Error} */ (error).message;
    write(document, { "#notice": `No status: ${cause}.${age} Trying again…` });
  }
  isPolling = false;
  timer = setTimeout(poll, PERIOD_MS);
}

find("#top").addEventListener("input", applyFilter);
find("#steps").addEventListener(
  "toggle",
  ({ target }) =>
    want(/** @type {HTMLElement} */ (/** @type {Element} */ (target).closest(".step"))),
  { capture: true },
);
document.addEventListener("visibilitychange", poll);
poll();
