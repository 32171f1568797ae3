import { join } from "node:path";
import { expect, test } from "vitest";
import { Collection, stateIn } from "../faults/collection.js";
import { filesWithData } from "../faults/corruptions.js";
import { trace } from "../faults/trace.js";
import { AS_KUBELET } from "../hub/kubelet-requests.js";
import { useCloud } from "../hub/setup.js";
import { until } from "../lab/index.js";

const cloud = useCloud();

test("a view that cannot be read for a moment is kept, no older one answers for it, and the cloud can replace it", async () => {
  const site = await cloud.mightySite();
  const { hub, nodeName } = site;
  // It is large, so that it lies in tables which LevelDB opens only when it is read.
  const objects = await new Collection(cloud.cp.admin, nodeName, 12, 600_000).create();
  const get = (path: string) => hub.request("GET", path, { headers: AS_KUBELET });
  const read = async () => stateIn(await get(objects.path));
  const single = `/api/v1/namespaces/${nodeName}/configmaps/item-0`;
  await hub.request("GET", single, { headers: { "user-agent": "other" } });
  await objects.change(0);
  await read();
  const restartWithoutDescriptors = async () => {
    await hub.stop();
    await hub.restart();
    const tables = filesWithData(hub.cacheDir).filter((name) => name.endsWith(".ldb"));
    const paths = tables.flatMap((name) => ["-P", join(hub.cacheDir, name)]);
    return trace(hub.pid, [...paths, "-e", "trace=openat", "-e", "inject=openat:error=EMFILE"]);
  };

  await site.goOffline();
  let fault = await restartWithoutDescriptors();
  expect([await read(), (await get(single)).status]).toEqual([503, 503]);
  await fault.stop();
  await expect.poll(read, { timeout: 10_000 }).toEqual(objects.stateAt());

  await objects.change(1, false);
  fault = await restartWithoutDescriptors();
  await site.goOnline();
  expect(await read()).toEqual(objects.stateAt());
  await fault.stop();
  await until(async () => (await hub.metric("edgehub_cache_failed_keys")) === 0, "no failed keys", 60_000);
  await site.goOffline();
  await hub.restart();
  expect(await read()).toEqual(objects.stateAt());
});
