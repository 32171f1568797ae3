/** The checks that look at the node itself and not at the cache. They run apart from autonomy's rounds, and less often. */
import { Mutex, messageOf } from "../../base/index.js";
import { ContainerRuntime } from "../../container-runtime/index.js";
import type { Editable } from "../../kube/index.js";
import type { PodInfo } from "../pod-info.js";
import { type ReadinessIssue, unchecked } from "../readiness-issues.js";
import { ApiClients, type ApiClientsOptions } from "./api-clients.js";
import { alwaysPulledWithoutRuntime, type ImageContext, imageIssues } from "./images.js";
import { networkIssues } from "./network-plugin.js";
import { servicesWithoutOverlay } from "./services.js";

export interface NodeChecksOptions extends ApiClientsOptions {
  settings: { "cri-endpoint": string; "site-registries": string[]; "enable-service-overlay": boolean };
}

export type CheckInputs = Pick<ImageContext, "kubeletMinor" | "readSecret"> & {
  pods: PodInfo[];
  readServices(): Promise<Editable[]>;
};

export class NodeChecks {
  private readonly runtime: ContainerRuntime;
  private readonly clients: ApiClients;
  private readonly mutex = new Mutex();
  /** What the runtime last showed to be in the way. It stays so while the runtime does not answer. */
  private known: ReadinessIssue[] = [];

  constructor(private readonly options: NodeChecksOptions) {
    this.runtime = new ContainerRuntime(options.settings["cri-endpoint"]);
    this.clients = new ApiClients(options, this.runtime);
  }

  all(inputs: CheckInputs): Promise<ReadinessIssue[]> {
    return this.mutex.run(async () => {
      const { runtime, clients } = this;
      const pods = restartedOf(inputs.pods);
      const siteRegistries = this.options.settings["site-registries"];
      let issues: ReadinessIssue[];
      try {
        const info = await runtime.info();
        await clients.observe(pods);
        issues = [
          ...(await imageIssues(pods, { ...inputs, runtime, runtimeConfig: info.config, siteRegistries })),
          ...(await networkIssues(pods, info.cniconfig)),
        ];
        this.known = issues.filter(({ severity }) => severity === "blocking");
      } catch (error) {
        const known = this.known.filter(({ pod }) => !pod || pods.some(({ name }) => name === pod));
        issues = [...known, ...alwaysPulledWithoutRuntime(pods, siteRegistries), runtimeUnchecked(error)];
      }
      const services = this.options.settings["enable-service-overlay"] ? [] : await inputs.readServices();
      return [...issues, ...(await clients.issues(pods)), ...servicesWithoutOverlay(pods, services)];
    });
  }

  /** Only the pods that read the API and would not get an answer offline. */
  apiClients(allPods: PodInfo[]): Promise<ReadinessIssue[]> {
    return this.mutex.run(async () => {
      const pods = restartedOf(allPods);
      const failure = await this.clients.observe(pods).catch(runtimeUnchecked);
      return [...(await this.clients.issues(pods)), ...(failure ? [failure] : [])];
    });
  }
}

/** A reboot ends a running pod with `restartPolicy: Never` for good, with or without the cloud. */
function restartedOf(pods: PodInfo[]): PodInfo[] {
  return pods.filter(({ stage, restartPolicy }) => stage !== "ended" && restartPolicy !== "Never");
}

function runtimeUnchecked(error: unknown): ReadinessIssue {
  return unchecked(
    "images, API clients and the network plugin, as the container runtime cannot be read",
    `give --cri-endpoint the runtime's socket, and let the hub open it (${messageOf(error)})`,
  );
}
