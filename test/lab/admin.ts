import { readFileSync } from "node:fs";
import { parseAllDocuments } from "yaml";
import { Client, type Json, type RequestOptions } from "./client.js";
import { until } from "./until.js";

const PATCH_TYPES = {
  merge: "application/merge-patch+json",
  strategic: "application/strategic-merge-patch+json",
  json: "application/json-patch+json",
};

/** A client for arranging a test. Its calls return the server's object, and throw unless they succeed. */
export class Admin extends Client {
  readonly #resources = new Map<string, { name: string; namespaced: boolean }>();

  /** Takes a path, or an object whose kind and name give one. So do `patch` and `delete`. */
  async get(what: string | Json): Promise<Json> {
    return this.#call("GET", await this.pathOf(what));
  }

  /** `create(object)`, or `create(path, object)` for a subresource. */
  async create(pathOrObject: string | Json, object?: Json): Promise<Json> {
    const path = typeof pathOrObject === "string" ? pathOrObject : await this.collectionOf(pathOrObject);
    return this.#call("POST", path, { body: object ?? pathOrObject });
  }

  async patch(what: string | Json, patch: Json, type: keyof typeof PATCH_TYPES = "merge"): Promise<Json> {
    return this.#call("PATCH", await this.pathOf(what), {
      body: patch,
      headers: { "content-type": PATCH_TYPES[type] },
    });
  }

  /** Deletes at once: with no kubelet, nothing would end a pod's grace period. */
  async delete(what: string | Json, gracePeriodSeconds = 0): Promise<Json> {
    return this.#call("DELETE", await this.pathOf(what), { body: { gracePeriodSeconds } });
  }

  /** Creates or updates, by server-side apply. */
  async apply(object: Json): Promise<Json> {
    const path = `${await this.pathOf(object)}?fieldManager=lab&force=true`;
    return this.#call("PATCH", path, { body: object, headers: { "content-type": "application/apply-patch+yaml" } });
  }

  async applyFile(file: string | URL): Promise<Json[]> {
    const applied = [];
    for (const document of parseAllDocuments(readFileSync(file, "utf8"))) {
      if (document.errors[0]) throw document.errors[0];
      const object = document.toJS();
      if (object) applied.push(await this.apply(object));
    }
    return applied;
  }

  /** Creates a CustomResourceDefinition, and waits until its resource is served and in discovery. */
  async createCrd(definition: Json): Promise<Json> {
    const created = await this.create(definition);
    const { group, versions, names } = definition.spec;
    const apiVersion = `${group}/${versions[0].name}`;
    await until(async () => {
      await this.collectionOf({ apiVersion, kind: names.kind });
      return this.get(`/apis/${apiVersion}/${names.plural}?resourceVersion=0`);
    }, `${names.plural} to be served`);
    return created;
  }

  async pathOf(what: string | Json): Promise<string> {
    return typeof what === "string" ? what : `${await this.collectionOf(what)}/${what.metadata.name}`;
  }

  async collectionOf({ apiVersion, kind, metadata }: Json): Promise<string> {
    const base = apiVersion === "v1" ? "/api/v1" : `/apis/${apiVersion}`;
    if (!this.#resources.has(`${base} ${kind}`)) {
      for (const resource of (await this.#call("GET", base)).resources) {
        if (!resource.name.includes("/")) this.#resources.set(`${base} ${resource.kind}`, resource);
      }
    }
    const resource = this.#resources.get(`${base} ${kind}`);
    if (!resource) throw new Error(`${apiVersion} has no kind ${kind}`);
    return `${base}${resource.namespaced ? `/namespaces/${metadata?.namespace ?? "default"}` : ""}/${resource.name}`;
  }

  async #call(method: string, path: string, options?: RequestOptions): Promise<Json> {
    const answer = await this.request(method, path, options);
    if (answer.status >= 300)
      throw new Error(`${method} ${path}: ${answer.status} ${answer.json?.message ?? answer.text}`);
    return answer.json;
  }
}
