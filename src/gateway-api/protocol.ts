/** The routes, headers and statuses of the protocol. */

export const GATEWAY_PORTS = { hubs: 10274, serve: 10275 };

/** Every path begins with the version. A gateway serves each version that a neighbouring release speaks. */
export const PROTOCOL_VERSION = "v1";

export const PATHS = {
  /** GET. It answers 200 if the API server is ready, and lets the gateway act for this node. */
  ready: `/${PROTOCOL_VERSION}/ready`,
  /** POST. One request to the API server, and its answer. */
  api: `/${PROTOCOL_VERSION}/api`,
  /** GET. The bookmarks of all the watches on this connection. */
  bookmarks: `/${PROTOCOL_VERSION}/bookmarks`,
  /** POST. Both bodies are the bytes of a TCP connection to the collector. */
  collector: `/${PROTOCOL_VERSION}/collector`,
  /** Over HTTP/1.1, the prefix of an API path whose request asks for an upgrade. */
  upgrade: `/${PROTOCOL_VERSION}/upgrade`,
};

/** The versions that the gateway serves, separated by commas. It is on each answer to a probe, and on each refusal. */
export const VERSIONS_HEADER = "edgehub-versions";
/** Why the gateway refused, percent-encoded. */
export const DETAIL_HEADER = "edgehub-detail";
/** On an upgrade: `node`, or `caller` for a request that brings its own token or is anonymous. */
export const CALLER_HEADER = "edgehub-caller";

/** The gateway's own statuses. Only after `interrupted` may the request have reached the API server. */
export const REFUSED = {
  malformed: 400,
  notANode: 401,
  unknownPath: 404,
  unknownBase: 412,
  tooMany: 429,
  interrupted: 502,
  /** The gateway cannot serve this node now, so the hub should go direct. */
  unavailable: 503,
  unsent: 504,
} as const;
