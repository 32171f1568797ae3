import { flag } from "../base/index.js";
import { coreFlags } from "../proxy/index.js";

export const DEFAULT_SITE_PORT = 10270;

export const siteApiFlags = {
  "site-port": flag.port("The TLS port of the site API, for kubectl.", DEFAULT_SITE_PORT),
  "site-bind-address": {
    ...coreFlags["bind-address"],
    help: "Opens the site API to technicians and to the pool: this node's address, or 0.0.0.0. Loopback is always served.",
  },
};
