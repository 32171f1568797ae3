import { canonicalIp, isPodAddress } from "../identity/pod-network/addresses.js";
import type { coreFlags } from "./core-flags.js";
import { type Flag, flag, type Settings } from "./flags.js";

const interfaceName: Flag<string> = {
  ...flag.text("NAME", "The name of that interface.", "hub-dummy0"),
  expects: "at most 15 letters, digits, dots, dashes or underscores",
  parse: (text) => (/^\w[\w.-]{0,14}$/.test(text) ? text : undefined),
};

const podAddress: Flag<string> = {
  ...flag.text("IP", "Where pods reach the hub. Default: 169.254.2.1, or fd00::2:1 if --bind-address is IPv6."),
  expects: "an address in 169.254.0.0/16 other than 169.254.1.1 and 169.254.31.0/24, or an IPv6 address",
  parse: (text) => text && (isPodAddress(text) ? canonicalIp(text) : undefined),
};

export const certificateFlags = {
  "tls-cert-file": flag.text("FILE", "The serving certificate for the pods' port, in place of one by CSR."),
  "tls-private-key-file": flag.text("FILE", "The key of --tls-cert-file."),
  "enable-dummy-if": flag.switch("Make an interface with a link-local address, at which pods reach the hub.", true),
  "dummy-if-name": interfaceName,
  "dummy-if-ip": podAddress,
};

export type CertificateSettings = Settings<typeof coreFlags & typeof certificateFlags>;
