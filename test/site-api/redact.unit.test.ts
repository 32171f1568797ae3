import { expect, test } from "vitest";
import { redact } from "../../src/cli/support-bundle/redact.js";

test.each([
  ["got eyJhbGciOi.eyJzdWIi.c2ln-_, twice", "got <hidden>, twice"],
  ["--join-token abcdef.0123456789abcdef.", "--join-token <hidden>."],
  ["Bearer 0123456789abcdefgh=", "Bearer <hidden>"],
  ['"https://me:secret@proxy:3128"', '"https://<hidden>@proxy:3128"'],
  ["-----BEGIN EC PRIVATE KEY-----\\nAAA\\n-----END EC PRIVATE KEY----- ok", "<hidden> ok"],
  ["leases.coordination.k8s.io at https://10.0.0.1:6443", "leases.coordination.k8s.io at https://10.0.0.1:6443"],
])("a support bundle shows %j as %j", (text, expected) => {
  expect(redact(text)).toBe(expected);
});
