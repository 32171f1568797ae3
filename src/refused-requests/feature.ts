import { sleep } from "../base/index.js";
import type { Feature, Hub } from "../proxy/index.js";
import { PersistedValue } from "../storage/index.js";
import { type Outages, RefusalRecord, type RefusedRequests } from "./record.js";
import { kindOf } from "./request-kind.js";

/** One record holds both outages, each with all its rows at their longest. */
const TABLE_BOUNDS = { entries: 1, bytes: 512 * 1024 };
/** These limit flash wear. Clients retry for as long as an outage lasts, so a higher count alone is seldom written. */
const WRITE_INTERVAL_MS = { rows: 10_000, counts: 15 * 60_000 };

export async function create({ nodeName, cloud, storage }: Hub): Promise<Feature<{ list(): RefusedRequests[] }>> {
  const table = storage.table("refused-v1", "essential", TABLE_BOUNDS, false);
  const saved = new PersistedValue<Outages>(table, "outages", WRITE_INTERVAL_MS.rows);
  const record = new RefusalRecord(await saved.read());
  let hasUnsavedCounts = false;
  const save = (): void => {
    hasUnsavedCounts = false;
    saved.save(record.outages);
  };
  const saveCounts = (): void => void (hasUnsavedCounts && save());
  const stopFollowing = cloud.linkChanged.add((link) => record.noteLink(link) && save());
  return {
    onOwnFailure(failure) {
      if (failure.status !== 503 || cloud.link.state !== "offline") return;
      if (record.count(kindOf(failure, nodeName))) save();
      else hasUnsavedCounts = true;
    },
    status: { refused: () => record.list() },
    tasks: {
      "refused requests": (signal) => saved.run(signal),
      async "refused requests' counts"(signal) {
        while (!signal.aborted) {
          await sleep(WRITE_INTERVAL_MS.counts, signal);
          saveCounts();
        }
      },
    },
    stop() {
      // A stop closes the link, which is no outage.
      stopFollowing();
      saveCounts();
    },
    api: { list: () => record.list() },
  };
}
