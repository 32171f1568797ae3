/** A client's list may be newer than the view from which its watch is served. */
import { PassThrough } from "node:stream";
import { beforeAll, expect, test } from "vitest";
import { Objects } from "../../src/cache/views/objects.js";
import { WatchStream } from "../../src/proxy/reads/watch-stream.js";
import { useFilterCloud } from "../filters/rig.js";
import { openShop, readiness } from "./rig.js";

const cloud = useFilterCloud();
beforeAll(() => cloud.applyRbac());

test("a watch on a view that is still catching up is not sent an object older than its list's", async () => {
  const [site, shop] = await Promise.all([cloud.site(), openShop(cloud.cp)]);
  await shop.addPod("p", site.nodeName, ["10.1.0.5"]);
  await shop.addPod("far", "elsewhere", ["10.2.0.5"]);
  await shop.reconcile("web", ["p"]);
  const [kubelet, slices] = [await shop.kubelet(site), shop.reader(site)];
  await slices.follow();
  await site.goOffline();
  await kubelet.report("p", readiness(false));
  await site.hub.restart();
  await shop.reconcile("web", ["p", "far"]);
  await site.goOnline();

  const watch = await slices.follow();
  await shop.reconcile("marker", ["far"]);
  await shop.untilSeen(watch, "marker");
  const web = ["far 10.2.0.5", "p 10.1.0.5 unready"];
  expect(watch.objects.web).toEqual(web);
  for (const { name, object } of watch.changes) if (name === "web") expect(object).toEqual(web);
});

// A live view is behind for a few milliseconds, which no real link can be made to hit.
test.each([
  { change: "was changed", after: 15, isExpired: true },
  { change: "was deleted", after: undefined, isExpired: true },
  { change: "had not changed", after: 5, isExpired: false },
])("a watch that was sent an object which $change before its list: 410 is $isExpired", ({ after, isExpired }) => {
  const item = (version) => {
    const raw = Buffer.from(JSON.stringify({ metadata: { name: "web", resourceVersion: String(version) } }));
    return { namespace: "", name: "web", uid: "u", version, raw };
  };
  const objects = new Objects();
  objects.apply(objects.changesTo([item(5)]));
  const view = {
    record: { representation: "json", checkpoint: 10, listEnvelope: { apiVersion: "v1", itemKind: "Endpoints" } },
  };
  const transformer = { apply: (it) => it, subscribe: (resend) => void resend(() => true) };
  const [stream, sink] = [new WatchStream({ view, objects }, 20, false, transformer), new PassThrough()];
  stream.pipeTo(sink);
  stream.followTransformer();
  objects.apply(objects.changesTo(after ? [item(after)] : []));
  view.record.checkpoint = 15;
  stream.send([]);
  const events = sink.read().toString().trim().split("\n").map(JSON.parse);
  expect(events.map(({ type, object }) => object.code ?? type)).toEqual(isExpired ? ["MODIFIED", 410] : ["MODIFIED"]);
});
