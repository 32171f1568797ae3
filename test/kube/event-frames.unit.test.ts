import { expect, test } from "vitest";
import { codecFor } from "../../src/kube/codec/codecs.js";
import { eventSplitter } from "../../src/kube/codec/event-frames.js";
import { failure } from "../../src/kube/status.js";

test.each(["json", "protobuf"] as const)("a %s watch is split into its events wherever its chunks end", (encoding) => {
  const frames = ["one", "two\nlines", ""].map((text) => codecFor(encoding).writeError(failure(410, text)));
  const body = Buffer.concat(frames);
  for (let cut = 0; cut <= body.length; cut++)
    expect([body.subarray(0, cut), body.subarray(cut)].flatMap(eventSplitter(encoding))).toEqual(frames);
});
