/**
 * V8's defaults spend memory to save time, and nodes are small. Only flags that it reads anew for each decision may
 * be set once it runs. Others, such as those for concurrent marking, crash it.
 */
// Node has these compiled already, and would compile them anew after a change of flags.
import "node:crypto";
import "node:http2";
import "node:https";
import "node:zlib";
import { executionAsyncResource } from "node:async_hooks";
import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { setFlagsFromString } from "node:v8";
import { type Emitter, sleep } from "../base/index.js";
import type { Cache, View } from "../cache/index.js";

const FRUGAL = [
  // The young generation would grow to 48 MB, and stay so.
  "--semi-space-growth-factor=1",
  // It is then too small to be worth waking threads for.
  "--no-parallel-scavenge",
  // Collects the old generation when it has grown by a third, and not by up to three times.
  "--heap-growing-percent=30",
];
/** Each collection also packs the heap and drops hidden classes, and so most compiled code with them. */
const PACKING = "optimize-for-size";
/** V8 lets 8 MB of garbage gather in any heap. At rest it collects at this percentage of that. */
const AT_REST = { shareOfCore: 0.1, collectsAt: 10 };
/** They and their code take 18 MB, and save an idle hub nothing. */
const COMPILERS = ["sparkplug", "opt"];

/**
 * Kubelet limits its own requests to less than a flood. Its boot can keep the hub busy, but is over before compiled
 * code would have paid for itself.
 */
const BUSY = { stepMs: 2_000, floodAnswers: 800, shareOfCore: 0.5, steps: 15 };
/** From here on, one list or one event is work enough for compiled code. */
const LARGE_VIEW = { objects: 1_000, watchers: 50 };
/** The interpreter takes a tenth of a second or more to check this much. */
const LARGE_CACHE_BYTES = 2 * 1024 * 1024;

/** If a collection finds no tick alive and drops their hidden class, `process.nextTick` is several times slower for good. */
const KEPT_SHAPES: object[] = [];

/** Before the rest of the hub is loaded. */
export function saveMemory(): void {
  for (const flag of FRUGAL) setFlagsFromString(flag);
  setCompiling(false);
  process.nextTick(() => KEPT_SHAPES.push(executionAsyncResource()));
}

function setCompiling(isOn: boolean): void {
  for (const name of COMPILERS) setFlagsFromString(isOn ? `--${name}` : `--no-${name}`);
  setFlagsFromString(isOn ? `--no-${PACKING}` : `--${PACKING}`);
}

function setAtRest(isAtRest: boolean): void {
  setFlagsFromString(`--incremental-marking-hard-trigger=${isAtRest ? AT_REST.collectsAt : 0}`);
}

/** Before the cache is opened, which checks each of its bytes. It holds until `compileWhenNeeded` takes over. */
export async function compileForLargeCache(cachePath: string): Promise<void> {
  const folder = join(cachePath, "edgehub");
  let bytes = 0;
  // Whatever is wrong with the folder is the cache's to report.
  for (const name of await readdir(folder, { recursive: true }).catch(() => [])) {
    bytes += (await stat(join(folder, name)).catch(() => undefined))?.size ?? 0;
    if (bytes >= LARGE_CACHE_BYTES) return setCompiling(true);
  }
}

export interface Workload {
  cache: Cache;
  listGrew: Emitter<[objects: number]>;
  /** How many have begun since the start. */
  answers(): number;
}

/** Starts the compilers once the hub is busy or has a large view. For good: their memory would not come back. */
export async function compileWhenNeeded({ cache, listGrew, answers }: Workload, signal: AbortSignal): Promise<void> {
  let isNeeded = false;
  const start = (): void => {
    if (isNeeded) return;
    isNeeded = true;
    setAtRest(false);
    setCompiling(true);
  };
  const weigh = (view: View): void => {
    const watchers = cache.reflectorOf(view)?.mirror.watchers ?? 0;
    if (view.record.count >= LARGE_VIEW.objects || watchers >= LARGE_VIEW.watchers) start();
  };
  setCompiling(false);
  cache.catalog.all().forEach(weigh);
  const subscriptions = [
    cache.catalog.changed.add(weigh),
    listGrew.add((objects) => objects >= LARGE_VIEW.objects && start()),
  ];
  for (let busySteps = 0; !isNeeded && !signal.aborted; ) {
    // Not the event loop's own figure, which also counts the wait for a core while pods start.
    const [cpuBefore, answersBefore] = [process.cpuUsage(), answers()];
    await sleep(BUSY.stepMs, signal);
    const { user, system } = process.cpuUsage(cpuBefore);
    const share = (user + system) / 1000 / BUSY.stepMs;
    setAtRest(!isNeeded && share < AT_REST.shareOfCore);
    busySteps = share > BUSY.shareOfCore ? busySteps + 1 : 0;
    if (busySteps >= BUSY.steps || answers() - answersBefore >= BUSY.floodAnswers) start();
  }
  for (const unsubscribe of subscriptions) unsubscribe();
}
