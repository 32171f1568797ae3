/** Fetches every imported entry from the cloud as kubelet would, and then removes it from the import. */
import { Backoff, sleep } from "../base/index.js";
import { type Cache, NODE_IDENTITY, nodePrincipal, UpstreamStatusError } from "../cache/index.js";
import type { Cloud } from "../cloud/index.js";
import type { ImportedCache } from "./imported-cache.js";
import { type EntryRef, queryOf } from "./kinds.js";

export interface RefetchOptions {
  nodeName: string;
  imported: ImportedCache;
  cache: Pick<Cache, "refresh" | "fetchObject" | "confirmRefusal">;
  cloud: Pick<Cloud, "link" | "linkChanged">;
}

const RETRY_MS = { first: 1_000, max: 5 * 60_000 };
const KUBELET = nodePrincipal("kubelet");

export function isUp({ link }: Pick<Cloud, "link">): boolean {
  return link.state === "online" || link.state === "relayed";
}

export async function refetchImport(options: RefetchOptions, signal: AbortSignal): Promise<void> {
  const { imported, cloud } = options;
  const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
  while (!signal.aborted) {
    if (!isUp(cloud)) {
      await cloud.linkChanged.next(signal);
      backoff.reset();
      continue;
    }
    for (const ref of imported.refs()) {
      if (isUp(cloud) && !signal.aborted && imported.has(ref) && (await fetchEntry(options, ref, signal)))
        await imported.remove([ref]);
    }
    if (imported.size === 0) return imported.clear();
    if (isUp(cloud)) await sleep(backoff.nextMs(), signal);
  }
}

/** The view that kubelet would create for this entry. */
function specOf(ref: EntryRef, nodeName: string) {
  const single = ref.kind.read === "get";
  return { identity: NODE_IDENTITY, query: queryOf(ref, nodeName), asked: "protobuf", single } as const;
}

/** Resolves to whether the fetch succeeded. */
async function fetchEntry(options: RefetchOptions, ref: EntryRef, signal: AbortSignal): Promise<boolean> {
  const { cache, nodeName } = options;
  const spec = specOf(ref, nodeName);
  try {
    await (spec.single ? cache.fetchObject(spec, KUBELET, signal) : cache.refresh(spec, KUBELET, false));
    return true;
  } catch (error) {
    if (error instanceof UpstreamStatusError) await removeIfRefused(options, ref, error.status);
    return false;
  }
}

/** Removes the entry after a 403 or 404, once the cache has confirmed that response. */
export async function removeIfRefused(options: RefetchOptions, ref: EntryRef, status: number): Promise<void> {
  if (status !== 403 && status !== 404) return;
  const { cache, nodeName, imported } = options;
  const spec = specOf(ref, nodeName);
  const verb = spec.single ? "get" : "list";
  await cache.confirmRefusal("import", { spec, verb, principal: KUBELET, status }, () => imported.remove([ref]));
}
