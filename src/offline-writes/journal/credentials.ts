import { LRUCache } from "lru-cache";
import { accountPrincipal } from "../../auth/index.js";
import { Emitter } from "../../base/index.js";
import { NODE_IDENTITY, nodePrincipal, type Principal } from "../../cache/index.js";
import type { Cloud } from "../../cloud/index.js";
import { asObject, asString, JSON_TYPE, parseObject, resourcePath } from "../../kube/index.js";
import { TYPES } from "../../node/index.js";
import type { Change, Changes } from "./changes.js";
import { send } from "./sending.js";

/** The shortest life that the API server gives a token. */
const TOKEN_SECONDS = 600;
/** One pod may have written to many objects, and a refused token is not requested again for each. */
const REFUSED_PODS = { max: 256, ttl: 10_000 };

/** The newest credentials of each caller that has a change in the journal. They are never written to disk. */
export class Credentials {
  readonly renewed = new Emitter();
  private readonly latest = new Map<string, Principal>();
  private readonly refusedPods = new LRUCache<string, true>(REFUSED_PODS);

  constructor(
    private readonly cloud: Cloud,
    private readonly changes: Changes,
  ) {
    changes.changed.add(() => {
      for (const identity of this.latest.keys()) if (!changes.hasPendingBy(identity)) this.latest.delete(identity);
    });
  }

  /** Takes the credentials of a request or of a new token, if a change waits for them. */
  note({ identity, credentialMode, credentials, client }: Principal): void {
    if (identity === NODE_IDENTITY || !this.changes.hasPendingBy(identity)) return;
    if (this.latest.get(identity)?.credentials.authorization === credentials.authorization) return;
    this.latest.set(identity, { identity, credentialMode, credentials, client });
    this.renewed.emit();
  }

  /** Call it when the cloud has rejected them. */
  forget({ identity, credentials }: Principal): void {
    if (this.latest.get(identity)?.credentials === credentials) this.latest.delete(identity);
  }

  /** The change's author. Undefined if its next token must be awaited. */
  async authorOf(change: Change): Promise<Principal | undefined> {
    const { identity, client } = change;
    if (identity === NODE_IDENTITY) return nodePrincipal(client);
    if (!this.latest.has(identity)) await this.requestToken(change);
    const author = this.latest.get(identity);
    return author && { ...author, client };
  }

  /** The node may request a token for any of its pods. */
  private async requestToken({ identity, client, account }: Change): Promise<void> {
    if (!account?.pod || this.refusedPods.has(account.pod.uid)) return;
    const spec = {
      expirationSeconds: TOKEN_SECONDS,
      boundObjectRef: { apiVersion: "v1", kind: "Pod", ...account.pod },
    };
    const { status, body } = await send(this.cloud, nodePrincipal("edgehub"), {
      method: "POST",
      path: `${resourcePath(TYPES.ServiceAccount, account.namespace, account.name)}/token`,
      resource: TYPES.ServiceAccount.resource,
      accept: JSON_TYPE,
      body: Buffer.from(JSON.stringify({ apiVersion: "authentication.k8s.io/v1", kind: "TokenRequest", spec })),
    });
    const author = status === 201 && accountPrincipal(asString(asObject(parseObject(body).status).token), client);
    // An account that was made again is another identity.
    if (author && author.identity === identity) this.latest.set(identity, author);
    else this.refusedPods.set(account.pod.uid, true);
  }
}
