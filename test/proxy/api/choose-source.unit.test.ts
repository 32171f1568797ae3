import { expect, test } from "vitest";
import { parseRead } from "../../../src/kube/request/read.js";
import { parseRequest } from "../../../src/kube/request/request.js";
import { chooseSource } from "../../../src/proxy/reads/choose-source.js";
import { ACCEPT } from "./accepts.js";

const HELD = [{ kind: "live", checkpoint: 10 }, { kind: "not-live" }];

// The columns: cloud and a mirror live at 10, cloud and no mirror, then the same with only the pool.
test.each([
  ["", "json", "forward forward mirror refresh"],
  ["?resourceVersion=0", "json", "mirror refresh mirror refresh"],
  ["?resourceVersion=0&limit=500", "protobuf", "mirror refresh mirror refresh"],
  ["?resourceVersion=0", "table", "refresh refresh refresh refresh"],
  ["?resourceVersion=10", "json", "mirror refresh mirror refresh"],
  ["?resourceVersion=11", "json", "refresh refresh refresh refresh"],
  ["?resourceVersion=10&resourceVersionMatch=Exact", "json", "forward forward mirror refresh"],
  ["?resourceVersion=9&resourceVersionMatch=Exact", "json", "forward forward refresh refresh"],
  ["?resourceVersion=9&limit=5", "json", "forward forward refresh refresh"],
  ["?resourceVersion=9&resourceVersionMatch=NotOlderThan&limit=5", "json", "forward forward mirror refresh"],
  ["?limit=5", "json", "forward forward mirror refresh"],
  ["?limit=5&continue=theirs", "json", "forward forward refresh refresh"],
  ["/a", "json", "forward forward mirror cached"],
  ["/a?resourceVersion=0", "json", "mirror forward mirror cached"],
  ["/a?resourceVersion=11", "json", "forward forward cached cached"],
  ["/a?resourceVersion=0", "table", "forward forward cached cached"],
  ["?watch=true", "json", "refresh refresh mirror refresh"],
  ["?watch=true&resourceVersion=0", "json", "mirror refresh mirror refresh"],
])("services%s as %s: %s, and cached when nothing can be reached", (rest, representation, expected) => {
  const read = parseRead(parseRequest("GET", `/api/v1/namespaces/default/services${rest}`), ACCEPT[representation]);
  const choices = ["cloud", "pool", "none"].flatMap((reach) => HELD.map((held) => chooseSource(read, reach, held)));
  expect(choices.join(" ")).toBe(`${expected} cached cached`);
});
