import type { Emitter } from "../base/index.js";
import type { Cloud, CloudRequest, CloudResponse, CredentialMode, Link, UpgradeRoute } from "../cloud/index.js";
import type { Bearer } from "./tokens.js";

const BEARER = "Bearer ";

/**
 * The cloud, telling of each caller's token that it rejects. The hub also uses a token where its caller sees no
 * status, as for a shared watch or a review, and a token rejected there must not open the cache in the next outage.
 */
export class RejectionsNoticed implements Cloud {
  readonly linkChanged: Cloud["linkChanged"];

  constructor(
    private readonly cloud: Cloud,
    private readonly tokenRejected: Emitter<[Bearer]>,
  ) {
    this.linkChanged = cloud.linkChanged;
  }

  get roundTripMs(): number {
    return this.cloud.roundTripMs;
  }

  get link(): Link {
    return this.cloud.link;
  }

  upgradeRoute(credentialMode: CredentialMode): Promise<UpgradeRoute> {
    return this.cloud.upgradeRoute(credentialMode);
  }

  async request(request: CloudRequest): Promise<CloudResponse> {
    const response = await this.cloud.request(request);
    const { authorization } = request.headers;
    if (response.status === 401 && typeof authorization === "string" && authorization.startsWith(BEARER)) {
      this.tokenRejected.emit({ token: authorization.slice(BEARER.length), client: request.account.client });
    }
    return response;
  }
}
