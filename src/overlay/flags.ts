import { flag } from "../base/index.js";
export const overlayFlags = {
  "enable-service-overlay": flag.switch(
    "While the cloud is away, put pods' new addresses and readiness into EndpointSlices, Endpoints and Pods.",
    true,
  ),
};
