/** The part that every hub runs: the port, and what must be noted before anyone asks. The rest loads on first use. */
import type { IncomingMessage } from "node:http";
import type { TLSSocket } from "node:tls";
import type { autonomyFlags } from "../autonomy/index.js";
import { messageOf } from "../base/index.js";
import { coordinator, type poolFlags } from "../coordinator/index.js";
import { asString } from "../kube/index.js";
import { refusal, rootRoute } from "../operations/index.js";
import { type Feature, type Hub, jsonReply, type OwnFailure } from "../proxy/index.js";
import { PersistedValue } from "../storage/index.js";
import { Authorities } from "./authorities.js";
import { AUTHORITY_PATH, RESTART_PATH, type RootAccess, type SiteApiStatus } from "./contract.js";
import type { siteApiFlags } from "./flags.js";
import { HiddenPods } from "./hidden-pods.js";
import { KubeletActivity } from "./kubelet-activity.js";
import { Members, type SavedMembers } from "./members.js";
import { SitePort } from "./port.js";
import type { SiteServer } from "./server/server.js";

export type SiteHub = Hub<typeof siteApiFlags & typeof poolFlags & typeof autonomyFlags>;

export interface Parts {
  hub: SiteHub;
  authorities: Authorities;
  kubelet: KubeletActivity;
  hiddenPods: HiddenPods;
  members: Members;
}

/** The table has three records: root's CA, the technicians' CA, and the members' addresses. */
const TABLE_BOUNDS = { entries: 3, bytes: 128 * 1024 };
const MAX_BODY_BYTES = 8 * 1024;
const KUBECTL_HINT = "For a kubectl that works with no cloud, run `edgehub kubeconfig` on this node, as root";

export async function create(given: Hub<typeof siteApiFlags>): Promise<Feature> {
  const hub = given as SiteHub;
  const table = hub.storage.table("site-api-v1", "essential", TABLE_BOUNDS, false);
  const savedMembers = new PersistedValue<SavedMembers>(table, "members");
  const authorities = new Authorities(hub, table);
  const members = new Members(hub, hub.use(coordinator), savedMembers);
  const kubelet = new KubeletActivity();
  const parts = { hub, authorities, kubelet, hiddenPods: new HiddenPods(hub), members };
  await Promise.all([authorities.load(), members.load()]);

  let loading: Promise<SiteServer> | undefined;
  const server = (): Promise<SiteServer> =>
    (loading ??= import("./server/server.js").then(({ openSiteServer }) => openSiteServer(parts)));
  const port = new SitePort(hub, authorities, server);
  const asRoot = (action: string, command: string) => ({ action, command, maxBytes: MAX_BODY_BYTES });

  return {
    middleware: [kubelet.middleware],
    hintFor: (failure) => (isKubectlOnPlainPort(failure) ? KUBECTL_HINT : undefined),
    listen: () => port.open(),
    stop: () => port.close(),
    routes: {
      [`POST ${AUTHORITY_PATH}`]: rootRoute(asRoot("get a kubeconfig", "edgehub kubeconfig"), async (offer) => {
        if (port.loopbackFault) return refusal(503, port.loopbackFault.cause, port.loopbackFault.hint);
        const authority = await authorities.rootOr({ cert: asString(offer.cert), key: asString(offer.key) });
        if (!authority) return refusal(400, "the body is not a certificate and its key", "use `edgehub kubeconfig`");
        return jsonReply({ authority, node: hub.nodeName, port: hub.settings["site-port"] } satisfies RootAccess);
      }),
      [`POST ${RESTART_PATH}`]: rootRoute(asRoot("restart a pod", "edgehub restart"), async (body) => {
        const request = { namespace: asString(body.namespace), name: asString(body.name), force: body.force === true };
        return (await server())
          .restartForRoot(request)
          .then(jsonReply, (error) => jsonReply({ message: messageOf(error) }, error.status?.code ?? 503));
      }),
    },
    status: {
      siteApi: (): SiteApiStatus => ({
        ...port.status(),
        technicians: authorities.technicianCa && authorities.serving ? authorities.pool : undefined,
      }),
    },
    tasks: {
      "site API: port": (signal) => port.run(signal),
      "site API: members": (signal) => members.run(signal),
      "site API: stored members": (signal) => savedMembers.run(signal),
    },
  };
}

function isKubectlOnPlainPort({ message, status }: OwnFailure): boolean {
  const isPlain = ({ socket }: IncomingMessage): boolean => !(socket as TLSSocket).encrypted;
  const isRefused = status === 401 || status === 403 || status === 503;
  return isRefused && message.headers["user-agent"]?.startsWith("kubectl") === true && isPlain(message);
}
