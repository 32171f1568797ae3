import { expect, test } from "vitest";
import { Problems } from "../../src/base/runtime/problems.js";
import { KeyPairHolder } from "../../src/certificates/key-pair.js";
import { TlsPort } from "../../src/pod-network/tls-port.js";
import { during, recordingLog } from "../cloud/rig.js";
import { createCa, until } from "../lab/index.js";

test("after one check of the pods' port has failed, the next still notices an expired certificate", async (context) => {
  const ca = await createCa();
  const issue = (lifetimeMs?: number) => ca.issue({ commonName: "hub", hosts: ["127.0.0.1"], lifetimeMs });
  const serving = new KeyPairHolder(await issue());
  const port = new TlsPort({
    ...{ host: "127.0.0.1", port: 0, serving, renewalHint: "", podInterface: undefined },
    hasRetiredIssuer: () => false,
  });
  const problems = new Problems(recordingLog());
  const unsubscribe = port.changed.add(() => {
    throw new Error("a listener failed");
  });
  await expect(port.run(problems, new AbortController().signal)).rejects.toThrow("a listener failed");
  unsubscribe();
  expect(port.address()).toBeDefined();

  serving.replace(await issue(-1000));
  during(context, (signal) => port.run(problems, signal));
  await until(() => port.address() === undefined, "pods to be sent elsewhere", 5000);
});
