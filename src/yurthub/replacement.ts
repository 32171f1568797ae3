/** Reads all that was imported from the cloud, as kubelet would, and so ends the import. */
import { Backoff, sleep } from "../base/index.js";
import { type Cache, NODE_IDENTITY, nodePrincipal, UpstreamStatusError } from "../cache/index.js";
import type { Cloud } from "../cloud/index.js";
import type { Imported } from "./imported.js";
import { queryOf, type Slot } from "./kinds.js";

export interface ReplacementOptions {
  nodeName: string;
  imported: Imported;
  cache: Pick<Cache, "refresh" | "fetchObject" | "confirmRefusal">;
  cloud: Pick<Cloud, "link" | "linkChanged">;
}

const RETRY_MS = { first: 1_000, max: 5 * 60_000 };
const KUBELET = nodePrincipal("kubelet");

export function isUp({ link }: Pick<Cloud, "link">): boolean {
  return link.state === "online" || link.state === "relayed";
}

export async function replaceImport(options: ReplacementOptions, signal: AbortSignal): Promise<void> {
  const { imported, cloud } = options;
  const backoff = new Backoff(RETRY_MS.first, RETRY_MS.max);
  while (!signal.aborted) {
    if (!isUp(cloud)) {
      await cloud.linkChanged.next(signal);
      backoff.reset();
      continue;
    }
    for (const slot of imported.slots()) {
      if (isUp(cloud) && !signal.aborted && imported.holds(slot) && (await fetchSlot(options, slot, signal)))
        await imported.retire([slot]);
    }
    if (imported.size === 0) return imported.clear();
    if (isUp(cloud)) await sleep(backoff.nextMs(), signal);
  }
}

/** Whether the cloud gave it. A refusal retires the entry once it has proved true. */
async function fetchSlot(
  { cache, nodeName, imported }: ReplacementOptions,
  slot: Slot,
  signal: AbortSignal,
): Promise<boolean> {
  const single = slot.kind.read === "get";
  const spec = { identity: NODE_IDENTITY, query: queryOf(slot, nodeName), asked: "protobuf", single } as const;
  try {
    await (single ? cache.fetchObject(spec, KUBELET, signal) : cache.refresh(spec, KUBELET, false));
    return true;
  } catch (error) {
    if (error instanceof UpstreamStatusError) await retireIfRefused({ cache, nodeName, imported }, slot, error.status);
    return false;
  }
}

export async function retireIfRefused(
  {
    cache,
    nodeName,
    imported,
  }: Pick<ReplacementOptions, "nodeName" | "imported"> & { cache: Pick<Cache, "confirmRefusal"> },
  slot: Slot,
  status: number,
): Promise<void> {
  if (status !== 403 && status !== 404) return;
  const verb = slot.kind.read === "get" ? "get" : "list";
  const spec = {
    identity: NODE_IDENTITY,
    query: queryOf(slot, nodeName),
    asked: "protobuf",
    single: verb === "get",
  } as const;
  await cache.confirmRefusal("import", { spec, verb, principal: KUBELET, status }, () => imported.retire([slot]));
}
