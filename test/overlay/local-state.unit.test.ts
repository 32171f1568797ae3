import { expect, test } from "vitest";
import { Emitter } from "../../src/base/async/emitter.js";
import { editable, editMetadata, readItem } from "../../src/kube/codec/editable.js";
import { encodingOf, isTable } from "../../src/kube/codec/representations.js";
import { parseRequest } from "../../src/kube/request/request.js";
import { METADATA, OBJECT } from "../../src/kube/schema/fields.js";
import { TYPES } from "../../src/node/queries.js";
import { AlteredObjects } from "../../src/overlay/altered-objects.js";
import { LocalState } from "../../src/overlay/local-state.js";

test.each(["json", "protobuf", "metadata-json", "metadata-protobuf", "table", "table-objects"] as const)(
  "an annotation in %s is resent when it changes, and withdrawn after a restart",
  async (representation) => {
    const encoding = encodingOf(representation);
    const blank = editable(Buffer.from(encoding === "json" ? "{}" : ""), encoding);
    const object = blank.set(OBJECT.metadata, blank.set(METADATA.name, "edge"));
    const { raw } = isTable(representation) ? blank.set(["object", 0], object) : object;
    const node = { namespace: "", name: "edge", uid: "uid", version: 7, bare: false, raw };
    let stored: string[] | undefined;

    /** Starts a hub and a watch. Returns the annotation of each object that is resent. */
    async function start(value?: string) {
      const altered = new AlteredObjects({ read: async () => stored, save: (keys) => (stored = keys) });
      await altered.load();
      const [state, changed, resent] = [new LocalState(altered), new Emitter(), []];
      const annotate = (metadata) => metadata.setEntry(METADATA.annotations, "note", value);
      const alter = (item) => editMetadata(item, representation, annotate);
      state.add({ name: "test", type: TYPES.Node, isActive: () => value !== undefined, alter, changed });
      const watch = state.transformerFor(parseRequest("GET", "/api/v1/nodes?watch=true"), { identity: "node" });
      watch.subscribe((affects) => {
        if (!affects(node, representation)) return;
        const metadata = readItem(watch.apply(node, representation), representation).message(OBJECT.metadata);
        resent.push(metadata.stringMap(METADATA.annotations).get("note"));
      });
      const set = (next?: string) => {
        value = next;
        changed.emit();
        state.announcer.announced.emit();
      };
      return { resent, set };
    }

    const first = await start();
    for (const value of ["a", "a", undefined, undefined, "b"]) first.set(value);
    expect(first.resent).toEqual(["a", undefined, "b"]);
    expect((await start()).resent).toEqual([undefined, undefined]);
  },
);
