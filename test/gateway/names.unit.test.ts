import { X509Certificate } from "node:crypto";
import { expect, test } from "vitest";
import { checkGatewayName, GATEWAY_NAME, GATEWAY_SUBJECT } from "../../src/cloud/credentials/trust.js";
import { createCa } from "../lab/pki.js";

test.each([
  [GATEWAY_SUBJECT, GATEWAY_NAME, true],
  ["an-operator's", "gateway.example", true],
  ["an-operator's", "other.example", false],
  ["system:node:edge-1", "gateway.example", false],
  ["system:node:edge-1", GATEWAY_NAME, false],
])("a certificate of %s for %s is a gateway's: %s", async (commonName, host, expected) => {
  const { cert } = await (await createCa()).issue({ commonName, groups: ["system:nodes"], hosts: [host] });
  expect(checkGatewayName("gateway.example", new X509Certificate(cert).toLegacyObject()) === undefined).toBe(expected);
});
