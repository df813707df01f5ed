// Polls the admin API, and changes the page in place so that scroll and selection survive.

import { SPAN, drawChain, drawLatency, drawThroughput, plain } from "./drawing.js";

/**
 * @typedef {{ name: string, restarts: number, memory_bytes: number, last_error: string | null,
 *   last_error_at: string | null, state: string, reason: string | null }} Common
 * @typedef {Common & { landlock: string | null, cpu_seconds: number, memory_limit_bytes: number,
 *   disk_bytes: number, disk_limit_bytes: number, steps: number, steps_limit: number,
 *   log_lines_dropped: number }} Tenant
 * @typedef {{ keys: number, bytes: number, watermark: string | null, late: number,
 *   watermark_lag_seconds: number | null, duplicates: number,
 *   restore: { partitions: number, done: number, remaining: number } | null }} KeyedState
 * @typedef {Common & Record<(typeof COUNTS)[number], number> & { tenant: string, halted: boolean,
 *   problem: string | null, rate: number, lag: number | null,
 *   lag_bytes: number | null, gaps: number, missed: number,
 *   started_at: string | null, restart_at: string | null, swaps: number,
 *   keyed_state: KeyedState | null, chain: import("./drawing.js").Link[] }} Step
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
const [PERIOD_MS, TIMEOUT_MS, MAX_REQUESTS, LOG_LINES] = [2000, 10_000, 4, 100];
// `fetch` refuses a relative URL if the page's own has a login in it.
const BASE = location.origin + location.pathname;

/** @type {(selector: string, within?: ParentNode) => HTMLElement} */
const find = (selector, within = document) =>
  /** @type {HTMLElement} */ (within.querySelector(selector));
const filter = /** @type {HTMLInputElement} */ (find("#filter"));
const troubled = /** @type {HTMLInputElement} */ (find("#troubled"));

/** @type {WeakMap<Element, Card>} */
const cards = new WeakMap();
/** @type {Set<HTMLElement>} Cards that wait for their history and log. */
const waiting = new Set();
/** @type {WeakMap<Element, { size: string, isPaused: boolean }>} Each log's last layout. */
const logs = new WeakMap();
/** @type {{ tenants: Tenant[], isStopping: boolean, at: number } | undefined} */
let latest;
let [requests, skew, timer, isPolling] = [0, 0, 0, false];

const now = () => Date.now() + skew;
const count = new Intl.NumberFormat("en").format;
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
/** @type {(amount: number, noun: string) => string} */
const some = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
/** @type {(amounts: Record<string, number>) => string} Omits the counts that are zero. */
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

/** @param {number} seconds Shown in the largest unit of which it has two. */
function duration(seconds) {
  const units = Object.entries({ d: 86_400, h: 3600, min: 60 });
  const [unit, length] = units.find(([, it]) => seconds >= 2 * it) ?? ["s", 1];
  return `${rough(seconds / length)}\u00a0${unit}`;
}

/** @param {string} path */
async function get(path) {
  const url = new URL(`v1/${path}`, BASE);
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new Error("the host cannot be reached");
  });
  if (response.status === 401) throw new Error("the host no longer knows this token; log in again");
  if (!response.ok) {
    const refusal = await response.json().catch(() => null);
    throw new Error(refusal?.error ?? `the answer was HTTP ${response.status}`);
  }
  // Use the host's clock, which the `Date` header gives to the second.
  const ahead = Date.parse(response.headers.get("date") ?? "") + 500 - Date.now();
  if (Math.abs(ahead - skew) > 1500) skew = ahead;
  return response.json();
}

/**
 * All text enters the page here. Unchanged text is not touched, so it stays selected.
 * @type {(within: ParentNode, texts: Record<string, string | null>) => void}
 */
function write(within, texts) {
  for (const [selector, text] of Object.entries(texts)) {
    const [element, shown] = [find(selector, within), plain(text ?? "")];
    if (element.textContent !== shown) element.textContent = shown;
  }
}

/**
 * Gives `list` a copy of `template` for each item, and reuses the copies that it has.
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
function causes(it) {
  const time = it.last_error_at ? `, ${new Date(it.last_error_at).toLocaleString()}` : "";
  return {
    // A failure is usually the last error too, so do not show it twice.
    ".reason": it.last_error?.includes(it.reason ?? "") ? null : it.reason,
    ".error-time": `Last error${time}`,
    ".last-error": it.last_error,
  };
}

/** @param {Tenant} tenant */
function tenantTone(tenant) {
  if (["down", "stalled", "disk_full"].includes(tenant.state)) return "bad";
  if (tenant.state !== "up") return "";
  return hasRecentError(tenant) ? "warn" : "good";
}

/** @param {Step} step */
function stepTone(step) {
  if (["failed", "invalid", "stalled"].includes(step.state)) return "bad";
  // Errors from an earlier run do not count.
  const isOfThisRun = Date.parse(step.last_error_at ?? "") >= Date.parse(step.started_at ?? "");
  const counts = isOfThisRun && ["running", "finished"].includes(step.state);
  if (step.problem || step.gaps || (counts && hasRecentError(step))) return "warn";
  return step.state === "running" ? "good" : "";
}

/** @type {(element: HTMLElement, tenant: Tenant, cores: number) => void} */
function showTenant(element, tenant, cores) {
  element.dataset.tone = tenantTone(tenant);
  const remarks = [
    tally({ restart: tenant.restarts, "dropped log line": tenant.log_lines_dropped }),
    ["partial", "missing"].includes(tenant.landlock ?? "") && `Landlock is ${tenant.landlock}`,
  ];
  write(element, {
    ".name": tenant.name,
    ".state": tenant.state.replace("_", " "),
    // `cores` is negative across a restart, and NaN at the first poll.
    ".cpu": tenant.cpu_seconds && cores >= 0 ? `${Math.round(cores * 100)}%` : "–",
    ".remarks": remarks.filter(Boolean).join(" · "),
    ...causes(tenant),
  });
  for (const [selector, used, limit, format] of /** @type {const} */ ([
    [".memory", tenant.memory_bytes, tenant.memory_limit_bytes, bytes],
    [".disk", tenant.disk_bytes, tenant.disk_limit_bytes, bytes],
    [".steps", tenant.steps, tenant.steps_limit, count],
  ])) {
    write(element, { [selector]: `${format(used)} of ${format(limit)}` });
    const bar = find(`${selector}-bar`, element);
    bar.style.setProperty("--used", `${Math.round((100 * used) / (limit || 1))}%`);
    bar.dataset.tone = used > limit ? "bad" : used > 0.9 * limit ? "warn" : "";
  }
}

/** @type {(element: HTMLElement, step: Step, isDown: boolean) => void} */
function showStep(element, step, isDown) {
  /** @type {Card} */
  const card = Object.assign(cards.get(element) ?? {}, { step });
  cards.set(element, card);
  viewport.observe(element);
  element.dataset.tone = isDown ? "bad" : stepTone(step);
  const restart = step.restart_at && new Date(step.restart_at).toLocaleTimeString();
  const missed = step.missed ? `: at least ${count(step.missed)}` : "";
  write(element, {
    ".owner": step.tenant,
    ".name": step.name,
    ".state": isDown ? "tenant down" : step.halted ? "halted" : step.state,
    ".remarks": tally({ restart: step.restarts, swap: step.swaps }),
    ".next-start": restart && !isDown ? `Its next start is at ${restart}.` : null,
    ".gaps": step.gaps ? `Its source lost messages in ${some(step.gaps, "gap")}${missed}.` : null,
    ".problem": step.problem,
    ...causes(step),
  });
  if (card.isInView) refresh(element);
}

/** @type {(element: HTMLElement, step: Step) => void} */
function showCounts(element, step) {
  find(".failed", element).dataset.tone = step.failed ? "bad" : "";
  const waiting = step.lag === null ? "–" : count(step.lag);
  write(element, {
    ...Object.fromEntries(COUNTS.map((it) => [`.${it}`, count(step[it])])),
    ".rate": `${step.rate < 100 ? rough(step.rate) : count(Math.round(step.rate))}/s`,
    ".lag": step.lag_bytes === null ? waiting : bytes(step.lag_bytes),
    ".memory": bytes(step.memory_bytes),
  });
  showKeyedState(element, step.keyed_state);
}

/** @type {(element: HTMLElement, state: KeyedState | null) => void} */
function showKeyedState(element, state) {
  find(".keyed", element).hidden = !state;
  const restore = state?.restore;
  write(element, {
    ".restore": restore
      ? `Restoring the state of ${some(restore.partitions, "partition")}: ` +
        `${count(restore.done)} of about ${count(restore.done + restore.remaining)} changes.`
      : null,
  });
  if (!state) return;
  const lag = state.watermark_lag_seconds;
  write(element, {
    ".keys": count(state.keys),
    ".state-bytes": bytes(state.bytes),
    ".watermark": state.watermark ? new Date(state.watermark).toLocaleString() : "–",
    ".watermark-lag": lag === null ? "–" : duration(lag),
    ".late": count(state.late),
    ".duplicates": count(state.duplicates),
  });
}

/** @type {(log: Element) => string} */
const sizeOf = (log) => `${log.clientWidth} ${log.clientHeight} ${log.scrollHeight}`;

/** @param {Element} log Scrolled to its end, unless the user has scrolled back. */
function follow(log) {
  const isPaused = logs.get(log)?.isPaused ?? false;
  if (!isPaused) log.scrollTop = log.scrollHeight;
  logs.set(log, { size: sizeOf(log), isPaused });
}

/** @param {Element} log Scrolling that a new layout causes is ignored. */
function noteScroll(log) {
  const known = logs.get(log);
  if (known?.size !== sizeOf(log)) return;
  known.isPaused = log.scrollHeight - log.scrollTop - log.clientHeight > 8;
}

const resizes = new ResizeObserver((changes) => changes.forEach((it) => follow(it.target)));

/** @type {(log: HTMLElement, entries: Entry[]) => void} */
function showLog(log, entries) {
  // Do not update the log while the user has scrolled back or is selecting text.
  if (logs.get(log)?.isPaused) return;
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
  follow(log);
}

/** @type {(element: HTMLElement, card: Card) => Promise<void>} */
async function load(element, { step }) {
  const path = `tenants/${encodeURIComponent(step.tenant)}/steps/${encodeURIComponent(step.name)}`;
  try {
    const samples = await get(`${path}/history`);
    find(".throughput", element).replaceChildren(drawThroughput(samples, now(), step.rate));
    find(".latency", element).replaceChildren(drawLatency(samples, now()));
    if (find("details", element).hasAttribute("open")) {
      showLog(find(".log", element), await get(`${path}/logs?count=${LOG_LINES}`));
    }
    write(element, { ".unavailable": null });
  } catch (error) {
    if (latest?.isStopping) return;
    write(element, { ".unavailable": `Not up to date: ${/** @type {Error} */ (error).message}.` });
  }
}

/** @param {HTMLElement} element A card in view. Other cards are not drawn or fetched. */
function refresh(element) {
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
    if (requests >= MAX_REQUESTS || card.isLoading) continue;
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
      if (isIntersecting) refresh(/** @type {HTMLElement} */ (target));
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

/** @param {{ tenants: Tenant[], steps: Step[], stopping: boolean }} status */
function show({ tenants, steps, stopping }) {
  const before = new Map(latest?.tenants.map((it) => [it.name, it.cpu_seconds]));
  const seconds = (Date.now() - (latest?.at ?? NaN)) / 1000;
  latest = { tenants, isStopping: stopping, at: Date.now() };
  sync(
    find("#tenants"),
    "#tenant",
    tenants,
    (it) => it.name,
    (element, it) =>
      showTenant(element, it, (it.cpu_seconds - (before.get(it.name) ?? NaN)) / seconds),
  );
  const down = new Set(tenants.filter((it) => it.state === "down").map((it) => it.name));
  sync(
    find("#steps"),
    "#step",
    steps,
    (it) => `${it.tenant}/${it.name}`,
    (element, it) => showStep(element, it, down.has(it.tenant)),
  );
  write(document, {
    "#tenant-count": some(tenants.length, "tenant"),
    "#step-count": some(steps.length, "step"),
  });
  notify(stopping ? "The host is stopping, as it was told to." : null, "");
  applyFilter();
}

/** @type {(text: string | null, tone: string) => void} */
function notify(text, tone) {
  write(document, { "#notice": text });
  find("#notice").dataset.tone = tone;
}

/** @param {boolean} waits Long-poll, so that the host can respond at once when it is stopped. */
async function poll(waits) {
  clearTimeout(timer);
  if (document.hidden || isPolling) return;
  isPolling = true;
  let isAnswering = false;
  try {
    show(await get(waits ? `status?wait=${PERIOD_MS}ms` : "status"));
    isAnswering = !latest?.isStopping;
  } catch (error) {
    const age = latest ? ` This is how it was at ${new Date(latest.at).toLocaleTimeString()}.` : "";
    const cause = /** @type {Error} */ (error).message;
    if (latest?.isStopping) notify(`Weir was told to stop, and ${cause} now.${age}`, "");
    else notify(`No status: ${cause}.${age} Trying again…`, "bad");
  }
  isPolling = false;
  timer = setTimeout(() => poll(isAnswering), isAnswering ? 0 : PERIOD_MS);
}

/** A browser drops its credentials only when others are accepted, so this sends dummy ones. */
function logOut() {
  const [request, url] = [new XMLHttpRequest(), new URL("logout", BASE)];
  request.open("GET", url, true, "nobody", "none");
  request.onloadend = () => {
    if (request.status === 200) location.replace(url);
    else notify("You are still logged in. Close the browser to log out.", "bad");
  };
  request.send();
}

find("#top").addEventListener("input", applyFilter);
find("#log-out").addEventListener("click", logOut);
find("#steps").addEventListener(
  "toggle",
  ({ target }) => {
    const details = /** @type {HTMLDetailsElement} */ (target);
    const log = find(".log", details);
    logs.delete(log);
    if (details.open) resizes.observe(log);
    else resizes.unobserve(log);
    refresh(/** @type {HTMLElement} */ (details.closest(".step")));
  },
  { capture: true },
);
find("#steps").addEventListener("scroll", (it) => noteScroll(/** @type {Element} */ (it.target)), {
  capture: true,
});
document.addEventListener("visibilitychange", () => poll(false));
poll(false);
