import type { Json } from "../client.js";
import type { ControlPlane } from "../control-plane.js";
import type { LabNode } from "../node/node.js";
import { service } from "../objects.js";
import { addOnProgram } from "../tools.js";
import { type AddOnOptions, deployProgram, mayRead, readyAt } from "./program-pod.js";

/** Traefik as the ingress controller, behind port 80 of the Service `traefik`. */
export async function deployTraefik(cp: ControlPlane, node: LabNode, options: AddOnOptions = {}): Promise<Json> {
  const spec = { selector: { app: "traefik" }, ports: [{ name: "web", port: 80, targetPort: "web" }] };
  await cp.admin.apply(service("traefik", { namespace: options.namespace, spec }));
  return deployProgram(cp, node, {
    app: "traefik",
    program: await addOnProgram("traefik"),
    args: [
      "--entrypoints.web.address=:8000",
      "--providers.kubernetesingress",
      "--ping",
      "--metrics.prometheus",
      "--global.checknewversion=false",
    ],
    rules: [
      mayRead("", ["services", "secrets", "nodes"]),
      mayRead("discovery.k8s.io", ["endpointslices"]),
      mayRead("networking.k8s.io", ["ingresses", "ingressclasses"]),
    ],
    ...options,
    container: {
      ports: [
        { name: "web", containerPort: 8000 },
        { name: "metrics", containerPort: 8080 },
      ],
      readinessProbe: readyAt("/ping", 8080),
      ...options.container,
    },
  });
}

/** Sends the requests for `host` to port 80 of a Service. */
export function ingress(host: string, serviceName: string): Json {
  const backend = { service: { name: serviceName, port: { number: 80 } } };
  return {
    apiVersion: "networking.k8s.io/v1",
    kind: "Ingress",
    metadata: { name: serviceName },
    spec: { rules: [{ host, http: { paths: [{ path: "/", pathType: "Prefix", backend }] } }] },
  };
}
