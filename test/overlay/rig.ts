import { expect } from "vitest";
import type { Editable } from "../../src/kube/codec/editable.js";
import type { Encoding } from "../../src/kube/codec/representations.js";
import {
  CONDITION,
  ENDPOINTS,
  OBJECT,
  OBJECT_REFERENCE,
  POD_IP,
  POD_STATUS,
  SLICE,
  SLICE_CONDITIONS,
  SLICE_ENDPOINT,
  SUBSET,
  SUBSET_ADDRESS,
} from "../../src/kube/schema/fields.js";
import { reader } from "../filters/rig.js";
import { podsOf } from "../hub/kubelet-requests.js";
import {
  type Client,
  type ControlPlane,
  endpointSlice,
  KUBELET_HEADERS,
  namespace,
  pod,
  type Site,
  service,
  until,
} from "../lab/index.js";

export const STRATEGIC = "application/strategic-merge-patch+json";

/** Each entry of a slice or an Endpoints object as "pod address", with " unready" if so. Sorted. */
function entriesOf(layout: "slices" | "endpoints") {
  const line = (target: Editable, address: string, ready: boolean) =>
    `${target.string(OBJECT_REFERENCE.name)} ${address}${ready ? "" : " unready"}`;
  const ofEndpoint = (it: Editable) =>
    line(
      it.message(SLICE_ENDPOINT.targetRef),
      it.strings(SLICE_ENDPOINT.addresses).join(),
      it.message(SLICE_ENDPOINT.conditions).boolean(SLICE_CONDITIONS.ready),
    );
  const ofSubset = (subset: Editable) =>
    [SUBSET.addresses, SUBSET.notReadyAddresses].flatMap((field) =>
      subset
        .messages(field)
        .map((it) =>
          line(it.message(SUBSET_ADDRESS.targetRef), it.string(SUBSET_ADDRESS.ip), field === SUBSET.addresses),
        ),
    );
  return (object: Editable) =>
    layout === "slices"
      ? object.messages(SLICE.endpoints).map(ofEndpoint).sort()
      : object.messages(ENDPOINTS.subsets).flatMap(ofSubset).sort();
}

/** Such as "Running ready 10.1.0.5,fd00:1::5". */
function statusOf(object: Editable): string {
  const status = object.message(OBJECT.status);
  const addresses = status.messages(POD_STATUS.podIPs).map((it) => it.string(POD_IP.ip));
  expect(status.string(POD_STATUS.podIP)).toBe(addresses[0] ?? "");
  const ready = status.messages(POD_STATUS.conditions).find((it) => it.string(CONDITION.type) === "Ready");
  return `${status.string(POD_STATUS.phase)} ${ready?.string(CONDITION.status) === "True" ? "ready" : "unready"} ${addresses}`;
}

export const readiness = (ready: boolean) => ({ conditions: [{ type: "Ready", status: ready ? "True" : "False" }] });

/** What kubelet sends for new addresses, given those of the pod that it read. */
export function move(from: string[], to: string[]) {
  const podIPs = to.map((ip) => ({ ip }));
  const gone = from.filter((ip) => !to.includes(ip)).map((ip) => ({ $patch: "delete", ip }));
  return { "$setElementOrder/podIPs": podIPs, podIP: to[0], podIPs: [...podIPs, ...gone] };
}

export async function overlaid({ hub }: Site): Promise<string[]> {
  return (await hub.status()).overlay.pods.map(({ name }) => name).sort();
}

let shops = 0;

/** A namespace in which the test plays kubelet and the endpoint controllers, so that it decides when each acts. */
export async function openShop(cp: ControlPlane) {
  const { admin } = cp;
  const name = `overlay-${++shops}`;
  await admin.create(namespace(name));
  const pathOf = (podName: string) => `/api/v1/namespaces/${name}/pods/${podName}`;
  const uids = new Map<string, string>();
  const paths = {
    slices: `/apis/discovery.k8s.io/v1/namespaces/${name}/endpointslices`,
    endpoints: `/api/v1/namespaces/${name}/endpoints`,
  };

  const shop = {
    name,
    ...paths,
    pathOf,
    uids,

    /** With no addresses, the pod stays pending. */
    async addPod(podName: string, nodeName: string, addresses: string[], spec = {}, options = {}) {
      const created = await admin.create(pod(podName, { namespace: name, nodeName, spec, ...options }));
      uids.set(podName, created.metadata.uid);
      if (addresses.length === 0) return;
      const status = { phase: "Running", podIP: addresses[0], podIPs: addresses.map((ip) => ({ ip })) };
      await shop.setInCloud(podName, { ...status, ...readiness(true) });
    },

    setInCloud: (podName: string, status: object) => admin.patch(`${pathOf(podName)}/status`, { status }),

    addService: (of: string, options = {}) => admin.create(service(of, { namespace: name, ...options })),

    /** Writes the slices `of` and `of-v6`, and the Endpoints, from the cloud's pods. */
    async reconcile(of: string, podNames: string[], labels = {}) {
      const pods = await Promise.all(podNames.map((podName) => admin.get(pathOf(podName))));
      const entries = pods.flatMap(({ metadata, spec, status }) =>
        status.podIPs.map(({ ip }) => ({
          ip,
          ready: status.conditions.find(({ type }) => type === "Ready").status === "True",
          nodeName: spec.nodeName,
          targetRef: { kind: "Pod", namespace: name, name: metadata.name, uid: metadata.uid },
        })),
      );
      const [v4, v6] = [false, true].map((is) => entries.filter(({ ip }) => ip.includes(":") === is));
      const endpoints = (family) =>
        family.map(({ ip, ready, ...rest }) => ({
          addresses: [ip],
          conditions: { ready, serving: ready, terminating: false },
          ...rest,
        }));
      await admin.apply(endpointSlice(of, of, endpoints(v4), { namespace: name, labels }));
      if (v6.length > 0)
        await admin.apply(endpointSlice(`${of}-v6`, of, endpoints(v6), { namespace: name, addressType: "IPv6" }));
      const having = (is: boolean) => v4.filter(({ ready }) => ready === is).map(({ ready, ...rest }) => rest);
      const subsets = [{ addresses: having(true), notReadyAddresses: having(false), ports: [{ port: 80 }] }];
      await admin.apply({ apiVersion: "v1", kind: "Endpoints", metadata: { name: of, namespace: name }, subsets });
    },

    /** Reads what kubelet reads, and gives a way to report a pod's status as it does. */
    async kubelet({ hub, nodeName }: Site) {
      const client = hub.withHeaders(KUBELET_HEADERS);
      for (const path of [podsOf(nodeName), "/api/v1/services"]) {
        expect((await client.request("GET", path)).status).toBe(200);
        await client.watch(path);
      }
      const patch = async (podName: string, body: unknown, type = STRATEGIC) => {
        await client.request("GET", pathOf(podName));
        const headers = { "content-type": type };
        return (await client.request("PATCH", `${pathOf(podName)}/status`, { body, headers })).status;
      };
      const report = (podName: string, status: object) =>
        patch(podName, { metadata: { uid: uids.get(podName) }, status });
      return { patch, report };
    },

    reader({ hub }: Site, layout: keyof typeof paths = "slices", encoding: Encoding = "json", program = "kube-proxy") {
      const { list, resume, objects, follow } = reader(hub, program, encoding, entriesOf(layout));
      const path = paths[layout];
      return {
        list: () => list(path),
        objects: () => objects(path),
        follow: () => follow(path),
        resume: (from: Parameters<typeof resume>[1]) => resume(path, from),
      };
    },

    podReader(hub: Client, encoding: Encoding, program = "prometheus") {
      const { resume, objects, follow } = reader(hub, program, encoding, statusOf);
      const path = `/api/v1/namespaces/${name}/pods`;
      return {
        objects: () => objects(path),
        follow: () => follow(path),
        resume: (from: Parameters<typeof resume>[1]) => resume(path, from),
      };
    },

    /** Waits until the hub has passed on the cloud's present slice `of`. */
    async untilSeen(watch: { version: number }, of: string) {
      const { metadata } = await admin.get(`${paths.slices}/${of}`);
      await until(() => watch.version >= Number(metadata.resourceVersion), `the cloud's slice ${of}`);
    },
  };
  return shop;
}
