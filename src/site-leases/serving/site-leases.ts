/** Builds what a hub needs once a Lease is named. Other hubs never load this. */
import { auth } from "../../auth/index.js";
import { allOrNone } from "../../base/index.js";
import { loadSchema } from "../../kube/index.js";
import { loadPatches } from "../../offline-writes/index.js";
import type { Hub } from "../../proxy/index.js";
import { LeaseFormats } from "../api/formats.js";
import { LeaseApi } from "../api/lease-api.js";
import type { CloudLeaseUsers } from "../cloud-lease-users.js";
import type { LeaseHomes } from "../contract.js";
import { openLeaseHomes } from "../homes/homes.js";
import type { OpenWatches } from "../open-watches.js";
import type { LeaseSetting } from "../setting.js";
import { Bypasses } from "./bypasses.js";
import { PodSurvey } from "./pod-survey.js";
import { LeaseRights } from "./rights.js";
import { isForSite, Router } from "./router.js";

export interface SiteLeases {
  homes: LeaseHomes;
  router: Router;
  bypasses: Bypasses;
  run(signal: AbortSignal): Promise<void>;
  /** Ends the watches cleanly, so that their clients resume where they were. */
  stop(): void;
}

interface Parts {
  hub: Hub;
  setting: LeaseSetting;
  users: CloudLeaseUsers;
  watches: OpenWatches;
}

export async function openSiteLeases({ hub, setting, users, watches }: Parts): Promise<SiteLeases> {
  const [homes, schema, patches] = await Promise.all([openLeaseHomes(hub), loadSchema(), loadPatches()]);
  const authApi = hub.use(auth);
  const withheld = (): readonly string[] => homes.withheld();
  const authorizer = authApi.authorizeAtSite((message) => isForSite(withheld(), message));
  const rights = new LeaseRights(authorizer);
  const formats = new LeaseFormats(schema);
  const api = new LeaseApi({ store: homes.store, withheld, formats, patches, rights });
  const bypasses = new Bypasses(hub, withheld);
  const survey = new PodSurvey({ cloud: hub.cloud, auth: authApi, withheld, rights, bypasses });
  const router = new Router({ homes, api, formats, users, watches, bypasses });

  let configured = setting.current;
  homes.configure(configured);
  setting.changed.add(() => {
    if (setting.current === configured) return;
    configured = setting.current;
    homes.configure(configured);
  });
  let patterns = withheld().join();
  watches.update(withheld());
  homes.changed.add(() => {
    if (withheld().join() === patterns) return;
    patterns = withheld().join();
    watches.update(withheld());
    router.homesChanged();
    survey.again();
  });

  const { metrics } = hub;
  metrics.gauge(
    "edgehub_site_lease_patterns",
    "Entries in this hub's setting of site Leases.",
    () => configured.patterns.length,
  );
  metrics.gauge("edgehub_site_leases_available", "1 while the site's Leases have a working home.", () =>
    Number(!homes.obstacle()),
  );
  metrics.gauge(
    "edgehub_site_lease_bypasses",
    "Pods of this node that hold the cloud's copy of a site Lease.",
    () => new Set(bypasses.list().map(({ pod }) => pod)).size,
  );
  return {
    homes,
    router,
    bypasses,
    run: (outer) =>
      allOrNone(outer, [
        (signal) => homes.run(signal),
        (signal) => survey.run(signal),
        (signal) => bypasses.run(signal),
      ]),
    stop: () => api.endWatches(),
  };
}
