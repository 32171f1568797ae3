/**
 * With the gate `KubeletEnsureSecretPulledImages`, kubelet pulls a present image again unless its records show that
 * the pod's credentials have pulled it before. This reads those records and applies kubelet's rule.
 */
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { codeOf, messageOf } from "../../base/index.js";
import type { Image, KubeletProcess, KubeletSettings } from "../../container-runtime/index.js";
import { asObject, asString, type JsonObject, parseObject } from "../../kube/index.js";
import type { Secret } from "../cached-objects.js";
import type { PodInfo } from "../pod-info.js";
import { type ReadinessIssue, unchecked } from "../readiness-issues.js";

export interface PullContext {
  kubeletMinor: number | undefined;
  /** Returns undefined if the cache does not know, and null if there is no such Secret. */
  readSecret(namespace: string, name: string): Secret | null | undefined;
}

const GATE = { name: "KubeletEnsureSecretPulledImages", defaultFromMinor: 35 };

/** It reads each file once, so make a new one for each check. */
export class PullRecords {
  private settings: Promise<KubeletSettings> | undefined;
  private readonly records = new Map<string, JsonObject | undefined>();

  constructor(
    private readonly kubelet: Pick<KubeletProcess, "settings">,
    private readonly context: PullContext,
  ) {}

  async issuesOf(pod: PodInfo, name: string, image: Image): Promise<ReadinessIssue[]> {
    let isOn = (this.context.kubeletMinor ?? 0) >= GATE.defaultFromMinor;
    try {
      this.settings ??= this.kubelet.settings();
      const settings = await this.settings;
      isOn = (settings.featureGates[GATE.name] ?? isOn) === true;
      if (!isOn || !(await this.wouldPull(settings, pod, name, image))) return [];
    } catch (error) {
      const hint = `let the hub read kubelet's configuration and its folder image_manager (${messageOf(error)})`;
      return isOn ? [unchecked("whether kubelet would verify pull Secrets again", hint)] : [];
    }
    return [
      {
        code: "pull-secret-unverified",
        pod: pod.name,
        message: `kubelet would pull ${name} again, as the pod's present pull Secrets have not pulled it`,
        hint: "restart the pod while the link is up, or set imagePullCredentialsVerificationPolicy: NeverVerify for kubelet",
        severity: "blocking",
      },
    ];
  }

  private async wouldPull(settings: KubeletSettings, pod: PodInfo, name: string, image: Image): Promise<boolean> {
    const policy = settings.config.imagePullCredentialsVerificationPolicy || "NeverVerifyPreloadedImages";
    const repository = name.replace(/@.*/, "").replace(/:[^:/]*$/, "");
    const isListed = listOf(settings.config.preloadedImagesVerificationAllowlist)
      .map(asString)
      .some((entry) => (entry.endsWith("/*") ? repository.startsWith(entry.slice(0, -1)) : entry === repository));
    if (policy === "NeverVerify" || (policy === "NeverVerifyAllowlistedImages" && isListed)) return false;
    const record = await this.recordOf(settings.rootDir, image);
    if (!record) return policy !== "NeverVerifyPreloadedImages";

    const pulledWith = asObject(asObject(record.credentialMapping)[repository]);
    const accounts = listOf(pulledWith.kubernetesServiceAccounts).map(asObject);
    if (pulledWith.nodePodsAccessible) return false;
    if (accounts.some(({ namespace, name }) => namespace === pod.namespace && name === pod.account)) return false;
    const recorded = listOf(pulledWith.kubernetesSecrets).map(asObject);
    return !pod.pullSecrets.some((secretName) => {
      const secret = this.context.readSecret(pod.namespace, secretName);
      // A Secret that is not on disk is reported as that.
      if (!secret) return secret === undefined;
      const hashes = credentialHashes(secret.data);
      return recorded.some(
        ({ uid, credentialHash }) => uid === secret.uid || hashes.includes(asString(credentialHash)),
      );
    });
  }

  /** Kubelet names a record after the runtime's reference to the image. */
  private async recordOf(rootDir: string, { id, digests }: Image): Promise<JsonObject | undefined> {
    for (const reference of [id, ...digests]) {
      if (!this.records.has(reference)) {
        const file = join(rootDir, "image_manager/pulled", `sha256-${sha256(reference)}`);
        const bytes = await readFile(file).catch((error) =>
          codeOf(error) === "ENOENT" ? undefined : Promise.reject(error),
        );
        this.records.set(reference, bytes && parseObject(bytes));
      }
      if (this.records.get(reference)) return this.records.get(reference);
    }
    return undefined;
  }
}

/** Kubelet hashes each login as Go writes it in JSON: without empty fields, and with HTML's characters escaped. */
function credentialHashes(data: Map<string, string>): string[] {
  const parsed = (key: string): JsonObject => {
    try {
      return parseObject(Buffer.from(data.get(key) ?? "{}"));
    } catch {
      return {};
    }
  };
  return Object.values({ ...parsed(".dockercfg"), ...asObject(parsed(".dockerconfigjson").auths) }).map((entry) => {
    const { auth, email, ...own } = asObject(entry);
    const [, username = own.username, password = own.password] =
      /^([^:]*):(.*)$/s.exec(Buffer.from(asString(auth), "base64").toString()) ?? [];
    const text = JSON.stringify({ username, password, email }, (_, value) => value || undefined);
    return sha256(
      text.replace(/[<>&\u2028\u2029]/g, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`),
    );
  });
}

function listOf(value: unknown): unknown[] {
  return Array.isArray(value) ? value : [];
}

function sha256(text: string): string {
  return createHash("sha256").update(text).digest("hex");
}
