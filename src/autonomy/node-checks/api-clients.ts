/**
 * Finds the pods that read the API and would get no answer after an offline reboot. Nearly every pod has a token and
 * the API's address, so what marks a client is its connection to the API server, or its requests to the hub.
 */
import { isIP } from "node:net";
import { addressOf, type Problem } from "../../base/index.js";
import type { Access, Cloud } from "../../cloud/index.js";
import type { ContainerRuntime } from "../../container-runtime/index.js";
import { asObject, asString, type JsonObject } from "../../kube/index.js";
import type { ApiUsers } from "../api-users.js";
import type { PodInfo } from "../pod-info.js";
import { type ReadinessIssue, unchecked } from "../readiness-issues.js";
import { connectionsAround, endpoint, isInContainer, socketsOf } from "./connections.js";

export interface ApiClientsOptions {
  access: Pick<Access, "servers">;
  cloud: Pick<Cloud, "link">;
  apiUsers: ApiUsers;
  podPort: { address(): { ip: string; port: number } | undefined; obstacle(): Problem | undefined };
}

/** What is known of one pod's running containers. */
interface Observed {
  containerIds: string;
  /** Those of their processes that the hub can see. */
  pids: number[];
  /** The API's address in each container's environment. It is empty where the runtime does not tell. */
  addresses: string[];
  /**
   * `server` is the API server's own address. `service` is the `kubernetes` Service, which kube-proxy may route to the
   * hub. `host` is either, from the host's network and an unknown process. It is kept when the connection ends.
   */
  connectedTo?: "server" | "service" | "host" | undefined;
  readAt: number;
}

/** A pod that was sent to the hub seldom goes elsewhere, so each check reads only this many that it has read before. */
const MAX_READ_AGAIN = 5;
/** Bounds the API server's addresses, which may change behind its name. */
const MAX_SERVER_ADDRESSES = 64;
/** The TLS port opens a moment after the hub starts, and a client connects a moment before it sends a request. */
const GRACE_MS = 3_000;
const RESTART_HINT = "restart the pod while the link is up, as edgehub install --replace-pods does";

export class ApiClients {
  private observed = new Map<string, Observed>();
  private readonly servers = new Set<string>();
  /** Where pods were last sent. They keep that address if the port stops serving. */
  private hubAddress = "";

  constructor(
    private readonly options: ApiClientsOptions,
    private readonly runtime: ContainerRuntime,
  ) {}

  /** Looks at the pods' containers and connections. Rejects if the runtime cannot be read. */
  async observe(allPods: PodInfo[]): Promise<void> {
    const address = this.options.podPort.address();
    if (address) this.hubAddress = endpoint(address.ip, address.port);
    const running = (await this.runtime.containers()).filter(({ state }) => state === "running");
    const pods: [PodInfo, Observed][] = [];
    for (const pod of allPods.filter(({ hasApiToken }) => hasApiToken)) {
      const ids = running.filter(({ sandbox }) => sandbox.podUid === pod.uid).map(({ id }) => id);
      const known = this.observed.get(pod.uid);
      if (ids.length > 0) pods.push([pod, known?.containerIds === ids.sort().join() ? known : await this.inspect(ids)]);
    }
    this.observed = new Map(pods.map(([{ uid }, observed]) => [uid, observed]));
    if (pods.length === 0) return;

    const onHost = pods.filter(([pod]) => pod.isHostNetwork).map(([, observed]) => observed);
    await this.readHostNetwork(onHost);
    const others = pods.filter(([pod]) => !pod.isHostNetwork).map(([, observed]) => observed);
    let readAgain = 0;
    for (const observed of others.sort((a, b) => a.readAt - b.readAt)) {
      const [pid] = observed.pids;
      if (!pid || (observed.readAt > 0 && this.wasSentToHub(observed) && ++readAgain > MAX_READ_AGAIN)) continue;
      observed.readAt = performance.now();
      for (const { remote } of await connectionsAround(pid)) this.noteConnection(observed, remote);
    }
  }

  async issues(pods: PodInfo[]): Promise<ReadinessIssue[]> {
    const { apiUsers, podPort, cloud } = this.options;
    const [current, obstacle] = [apiUsers.current(), podPort.obstacle()];
    const issueOf = async (pod: PodInfo): Promise<ReadinessIssue | undefined> => {
      const account = `${pod.namespace}/${pod.account}`;
      const [user, observed] = [current.get(account), this.observed.get(pod.uid)];
      // A client needs rights, and those are seldom given to the account that all other pods share.
      const hasOwnAccount = pod.account !== "default";
      const wasSentElsewhere = observed !== undefined && !this.wasSentToHub(observed);
      const isSuspect = hasOwnAccount && !user;
      const { connectedTo } = observed ?? {};
      const bypasses =
        connectedTo === "server" ||
        (connectedTo === "service" && !user) ||
        (connectedTo === "host" && isSuspect && wasSentElsewhere);

      // Kubelet would not start another kind of pod again after a clean stop.
      const restart = pod.restartPolicy !== "Always" ? undefined : obstacle ? "later" : "helps";
      const hasRead = await apiUsers.hasRead(account);
      if (obstacle && (bypasses || hasRead))
        return { ...cannotUseHub(pod, obstacle), restart: bypasses ? restart : undefined };
      if (bypasses) return { ...bypassesHub(pod), restart };
      if (user?.hasOnlyFailed && !hasRead && cloud.link.state === "offline") return hasNothingCached(pod);
      if (isSuspect && !hasRead && (wasSentElsewhere || connectedTo === "host"))
        return {
          ...unchecked("whether a pod that has not used the hub needs the API", obstacle?.hint ?? RESTART_HINT, pod),
          restart: wasSentElsewhere ? restart : undefined,
        };
      return undefined;
    };
    const clients = pods.filter(({ hasApiToken }) => hasApiToken);
    return (await Promise.all(clients.map(issueOf))).flatMap((issue) => issue ?? []);
  }

  private wasSentToHub({ addresses }: Observed): boolean {
    return addresses.every((address) => address !== "" && address === this.hubAddress);
  }

  private noteConnection(observed: Observed, remote: string): void {
    if (this.servers.has(remote)) observed.connectedTo = "server";
    else if (remote !== this.hubAddress && observed.addresses.includes(remote) && observed.connectedTo !== "server")
      observed.connectedTo = "service";
  }

  private async inspect(containerIds: string[]): Promise<Observed> {
    const observed: Observed = { containerIds: containerIds.join(), pids: [], addresses: [], readAt: 0 };
    for (const id of containerIds) {
      // The container may have ended since the list.
      const { pid, runtimeSpec } = await this.runtime.containerInfo(id).catch((): JsonObject => ({}));
      if (typeof pid === "number" && (await isInContainer(pid, id))) observed.pids.push(pid);
      const variables = [asObject(asObject(runtimeSpec).process).env ?? []].flat().map(asString);
      const [host = "", port = ""] = ["HOST", "PORT"].map(
        (name) => variables.findLast((each) => each.startsWith(`KUBERNETES_SERVICE_${name}=`))?.split("=")[1],
      );
      observed.addresses.push(isIP(host) ? endpoint(host, port) : "");
    }
    return observed;
  }

  /** Learns the API server's addresses from the hub's own connections, and finds whose the others are. */
  private async readHostNetwork(pods: Observed[]): Promise<void> {
    const servers = this.options.access.servers.map(addressOf);
    const before = await socketsOf("self");
    const all = await connectionsAround("self");
    // The hub may open or close a connection meanwhile.
    const own = new Set([...before, ...(await socketsOf("self"))]);
    if (this.servers.size > MAX_SERVER_ADDRESSES) this.servers.clear();
    for (const { host, port } of servers) if (isIP(host)) this.servers.add(endpoint(host, port));
    for (const { remote, remotePort, inode } of all)
      if (own.has(inode) && servers.some(({ host, port }) => !isIP(host) && port === remotePort))
        this.servers.add(remote);

    const isToApi = (remote: string): boolean =>
      this.servers.has(remote) ||
      (remote !== this.hubAddress && pods.some(({ addresses }) => addresses.includes(remote)));
    let foreign = all.filter(({ remote, inode }) => inode !== "0" && !own.has(inode) && isToApi(remote));
    for (const observed of foreign.length > 0 ? pods : []) {
      for (const sockets of await Promise.all(observed.pids.map(socketsOf))) {
        for (const { remote, inode } of foreign) if (sockets.has(inode)) this.noteConnection(observed, remote);
        foreign = foreign.filter(({ inode }) => !sockets.has(inode));
      }
    }
    for (const observed of pods) {
      if (foreign.length > 0) observed.connectedTo ??= "host";
      // A connection that has ended while the cloud answers was some command's, and not a client's watch.
      else if (observed.connectedTo === "host" && this.options.cloud.link.state === "online")
        observed.connectedTo = undefined;
    }
  }
}

function bypassesHub(pod: PodInfo): ReadinessIssue {
  return {
    code: "bypasses-hub",
    pod: pod.name,
    message: `${pod.name} reads the API past the hub, so nothing is cached for it`,
    hint: `${RESTART_HINT}; if it is named again, take the API server's address out of its own settings`,
    severity: "blocking",
    graceMs: GRACE_MS,
  };
}

function cannotUseHub(pod: PodInfo, { message, hint }: Problem): ReadinessIssue {
  return {
    code: "no-serving-certificate",
    pod: pod.name,
    message: `${pod.name} reads the API and cannot use the hub: ${message}`,
    hint,
    severity: "blocking",
    graceMs: GRACE_MS,
  };
}

function hasNothingCached(pod: PodInfo): ReadinessIssue {
  return {
    code: "not-on-disk",
    pod: pod.name,
    message: `what ${pod.name} reads from the API is not on disk`,
    hint: "bring the link up; the pod's reads are cached from then on",
    severity: "blocking",
  };
}
