import { isDeepStrictEqual } from "node:util";
import { gzipSync } from "node:zlib";
import { type Admin, type Link, until } from "../lab/index.js";
import type { Reflector } from "./reflector.js";
import { jsonWire, type State } from "./wire.js";

export interface Watcher {
  name: string;
  reflector: Reflector;
}

export interface Limits {
  patienceMs: number;
  /** The watchers are new, or the cloud has lost its history. Otherwise they only need the events that they missed. */
  mayList: boolean;
}

export interface Convergence {
  violations: string[];
  /** The link bytes that it took, as a share of those allowed. */
  shareOfLimit: number;
}

/** For handshakes, probes, the hub's own watches, small lists, and the events that were missed. */
const BYTES_FOR_EACH_LINK = 256 << 10;
/** Each watched list may cross the link this often: once whole, and the rest for tries that were cut short. */
const TIMES_EACH_LIST = 3;
/** A write that its client gave up on can still land, so a direct list is only believed for this long. */
const DIRECT_LIST_MS = 2_000;

/** Waits until every watcher equals a direct list. Objects if that takes too long, or too many bytes of the links. */
export async function converge(
  admin: Admin,
  links: Link[],
  watchers: () => Watcher[],
  { patienceMs, mayList }: Limits,
): Promise<Convergence> {
  const linkBytes = () => links.reduce((sum, { bytes }) => sum + bytes, 0);
  const before = linkBytes();
  const direct = new Map<Watcher, Awaited<ReturnType<typeof listDirect>>>();
  const differs = (watcher: Watcher) =>
    !watcher.reflector.lists || !isDeepStrictEqual(watcher.reflector.store, direct.get(watcher)?.states);
  const isDue = (watcher: Watcher) =>
    differs(watcher) && performance.now() - (direct.get(watcher)?.at ?? -Infinity) > DIRECT_LIST_MS;
  const listBytes = () => [...direct.values()].reduce((sum, { bytes }) => sum + bytes, 0);
  const limit = () => links.length * BYTES_FOR_EACH_LINK + (mayList ? TIMES_EACH_LIST * listBytes() : 0);
  const used = () => linkBytes() - before;

  const isOver = async () => {
    const due = watchers().filter(isDue);
    await Promise.all(due.map(async (watcher) => direct.set(watcher, await listDirect(admin, watcher))));
    return !watchers().some(differs) || used() > limit();
  };
  await until(isOver, "watchers", patienceMs).catch(() => {});

  const violations = watchers()
    .filter(differs)
    .map(
      ({ name, reflector }) => `${name}: differs from a direct list at ${reflector.version} (${reflector.lastFailure})`,
    );
  if (used() > limit()) violations.unshift(`too many link bytes: ${used()}, where ${limit()} should be enough`);
  return { violations, shareOfLimit: used() / limit() };
}

async function listDirect(admin: Admin, { reflector }: Watcher) {
  const { path, selector = "", fieldSelector = "" } = reflector.options;
  const query = new URLSearchParams({ labelSelector: selector, fieldSelector });
  const { decoded } = await admin.request("GET", `${path}?${query}`);
  const states = new Map<string, State>(jsonWire.list(decoded).states.map((state) => [state.name, state]));
  return { states, bytes: sizeOnLink(decoded), at: performance.now() };
}

/** The API server compresses an answer from 128 KiB up. */
function sizeOnLink(body: Buffer): number {
  return body.length < 128 << 10 ? body.length : gzipSync(body, { level: 1 }).length;
}
