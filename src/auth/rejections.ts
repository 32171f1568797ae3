import type { Emitter } from "../base/index.js";
import type { Cloud, CloudRequest, CloudResponse, CredentialMode, Link, UpgradeRoute } from "../cloud/index.js";
import type { Bearer } from "./tokens.js";

const BEARER = "Bearer ";

/**
 * Wraps the cloud, and reports each bearer token that gets a 401. The hub also uses a caller's token where the caller
 * sees no status, as for a shared watch or a review. A token that is rejected there must not give access to the cache
 * in the next outage.
 */
export class RejectionReporter implements Cloud {
  readonly linkChanged: Cloud["linkChanged"];

  constructor(
    private readonly cloud: Cloud,
    private readonly tokenRejected: Emitter<[Bearer]>,
  ) {
    this.linkChanged = cloud.linkChanged;
  }

  get gateway(): Cloud["gateway"] {
    return this.cloud.gateway;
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
