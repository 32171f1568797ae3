import { afterAll, beforeAll, onTestFinished } from "vitest";
import {
  type ControlPlane,
  type ControlPlaneOptions,
  clusterRoleBinding,
  startControlPlane,
  startSite,
  until,
} from "../lab/index.js";

/** A hub follows its own Node and, where it may, its settings. */
export const OWN_MIRRORS = 2;

/** One control plane for the file, and sites that end with their test. */
export function useCloud(options?: ControlPlaneOptions) {
  const cloud = {
    cp: undefined as unknown as ControlPlane,
    async site(siteOptions?: Parameters<typeof startSite>[1]) {
      const site = await startSite(cloud.cp, siteOptions);
      onTestFinished(async ({ task }) => {
        if (task.result?.state === "fail") console.log(site.hub.logs);
        await site.stop();
      });
      return site;
    },
    /** Lets a node, or any user, do everything. */
    async allowAll(user: string) {
      await cloud.cp.admin.apply(clusterRoleBinding(`all-${user}`, "cluster-admin", [{ kind: "User", name: user }]));
      await cloud.untilAllowed(user, { verb: "*", group: "*", resource: "*" });
    },
    async untilAllowed(user: string, resourceAttributes: object, allowed = true) {
      const review = {
        apiVersion: "authorization.k8s.io/v1",
        kind: "SubjectAccessReview",
        spec: { user, resourceAttributes },
      };
      await until(
        async () => (await cloud.cp.admin.create(review)).status.allowed === allowed,
        `${user}'s rights to change`,
      );
    },
    /** A site whose node may do everything. */
    async mightySite(siteOptions?: Parameters<typeof startSite>[1]) {
      const site = await cloud.site(siteOptions);
      await cloud.allowAll(`system:node:${site.nodeName}`);
      return site;
    },
  };
  beforeAll(async () => {
    cloud.cp = await startControlPlane(options);
  });
  afterAll(() => cloud.cp?.stop());
  return cloud;
}
