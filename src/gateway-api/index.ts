/** What a hub and a gateway exchange. docs/internals/gateway.md describes the protocol. */
export {
  CALLER_HEADER,
  DETAIL_HEADER,
  GATEWAY_PORTS,
  PATHS,
  PROTOCOL_VERSION,
  REFUSED,
  VERSIONS_HEADER,
} from "./protocol.js";
