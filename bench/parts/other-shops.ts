import { setTimeout as sleep } from "node:timers/promises";
import { type ControlPlane, endpointSlice, type Json, type LabNode, service, until } from "../../test/lab/index.js";
import { Random } from "../../test/model/random.js";

export const OTHER_SHOPS = 800;
/** The EndpointSlice controller's default. */
const ENDPOINTS_A_SLICE = 100;
const DAY_MS = 86_400_000;

/** One Service with an endpoint in every other shop. Their Nodes and pods are not simulated. */
export class OtherShops {
  readonly #slices: Json[] = [];
  #lastChanged: Json;

  private constructor(private readonly cp: ControlPlane) {}

  static async create(cp: ControlPlane): Promise<OtherShops> {
    const shops = new OtherShops(cp);
    await cp.admin.create(service("tills"));
    for (let first = 0; first < OTHER_SHOPS; first += ENDPOINTS_A_SLICE) {
      const endpoints = Array.from({ length: ENDPOINTS_A_SLICE }, (_, offset) => endpointOf(first + offset));
      shops.#lastChanged = await cp.admin.create(endpointSlice(`tills-${first}`, "tills", endpoints));
      shops.#slices.push(shops.#lastChanged);
    }
    return shops;
  }

  /** For `ms`, shops go down and come up again at even intervals. Every call picks the same shops. */
  async flap(ms: number, timesADay: number): Promise<void> {
    const [random, began] = [new Random(1), performance.now()];
    const changes = Math.round((2 * OTHER_SHOPS * timesADay * ms) / DAY_MS);
    const sleepUntil = (share: number) => sleep(Math.max(0, began + share * ms - performance.now()));
    let shop = 0;
    for (let change = 0; change < changes; change++) {
      if (change % 2 === 0) shop = random.below(OTHER_SHOPS);
      await sleepUntil(change / changes);
      await this.toggle(shop);
    }
    await sleepUntil(1);
  }

  /** A link that lost the changes would look cheap. */
  async untilSeenBy(nodes: LabNode[]): Promise<void> {
    const path = "/apis/discovery.k8s.io/v1/endpointslices?resourceVersion=0";
    const isLast = ({ metadata }: Json) => metadata.resourceVersion === this.#lastChanged.metadata.resourceVersion;
    for (const { hub, nodeName } of nodes) {
      const hasIt = async () => (await hub.request("GET", path)).json.items.some(isLast);
      await until(hasIt, `${nodeName} to have the last change`);
    }
  }

  /** Takes a shop down or up. Resolves with the slice's new resourceVersion. */
  async toggle(shop: number): Promise<number> {
    const slice = this.#slices[Math.floor(shop / ENDPOINTS_A_SLICE)];
    const { conditions } = slice.endpoints[shop % ENDPOINTS_A_SLICE];
    conditions.ready = conditions.serving = !conditions.ready;
    const annotations = {
      "endpoints.kubernetes.io/last-change-trigger-time": `${new Date().toISOString().slice(0, 19)}Z`,
    };
    this.#lastChanged = await this.cp.admin.patch(slice, { metadata: { annotations }, endpoints: slice.endpoints });
    return Number(this.#lastChanged.metadata.resourceVersion);
  }
}

function endpointOf(shop: number): Json {
  const uid = crypto.randomUUID();
  return {
    addresses: [`10.${100 + (shop >> 8)}.${shop & 255}.10`],
    conditions: { ready: true, serving: true, terminating: false },
    nodeName: `other-${shop}`,
    targetRef: { kind: "Pod", namespace: "default", name: `till-${uid.slice(-5)}`, uid },
  };
}
