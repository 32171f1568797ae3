/** What another feature needs to get and renew a certificate of its own. */
export { ApiClient, ApiStatusError } from "./api-client.js";
export { splitBundle } from "./ca-bundle.js";
export { CertificateManager } from "./certificate-manager.js";
export { Issuance } from "./issuance.js";
export { KeyPairFile } from "./key-pair-file.js";
