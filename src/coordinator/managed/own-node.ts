import { Emitter } from "../../base/index.js";
import { NODE_IDENTITY } from "../../cache/index.js";
import { METADATA, OBJECT, type RawObject, type Representation, readItem } from "../../kube/index.js";
import { OwnView, type OwnViewSource, TYPES } from "../../node/index.js";
import {
  ACKNOWLEDGEMENT_ANNOTATION,
  ASSIGNMENT_ANNOTATION,
  CONFIRM_ANNOTATION,
  type PoolAcknowledgement,
} from "../../pool-api/index.js";

/** What this node's Node says about its pool. The assignment is not parsed. */
export interface SeenNode {
  uid: string;
  version: number;
  assignment: string | undefined;
  confirm: string | undefined;
  /** Undefined if it is missing or malformed. */
  acknowledged: Partial<PoolAcknowledgement> | undefined;
}

/** Whether the Node has an assignment, awaits a confirmation, or says that its hub still uses a pool. */
export function concernsPool({ assignment, confirm, acknowledged }: SeenNode): boolean {
  const awaitsConfirmation = confirm !== undefined && confirm !== acknowledged?.confirmed;
  return (
    assignment !== undefined || awaitsConfirmation || Boolean(acknowledged?.using || acknowledged?.certified?.length)
  );
}

/** Reads this node's Node from the view that kubelet and the readiness check keep current. It sends no request. */
export class OwnNode {
  readonly changed = new Emitter();
  private readonly view: OwnView<SeenNode>;

  constructor(source: OwnViewSource) {
    this.view = new OwnView(source, "Node", parse);
    for (const { catalog } of new Set([source.cache, source.ephemeralCache]))
      catalog.changed.add(({ record: { spec } }) => {
        if (spec.identity === NODE_IDENTITY && spec.query.resource === TYPES.Node.resource) this.changed.emit();
      });
  }

  /** Whether a watch of the cloud keeps it current. No event tells of a change in this. */
  get isLive(): boolean {
    return this.view.isLive;
  }

  /** Undefined if the Node is unknown, or does not exist. */
  async read(): Promise<SeenNode | undefined> {
    return (await this.view.read())?.[0];
  }
}

function parse(item: RawObject, representation: Representation): SeenNode {
  const annotations = readItem(item, representation).message(OBJECT.metadata).stringMap(METADATA.annotations);
  return {
    uid: item.uid,
    version: item.version,
    assignment: annotations.get(ASSIGNMENT_ANNOTATION),
    confirm: annotations.get(CONFIRM_ANNOTATION),
    acknowledged: acknowledgementIn(annotations.get(ACKNOWLEDGEMENT_ANNOTATION)),
  };
}

function acknowledgementIn(text: string | undefined): SeenNode["acknowledged"] {
  try {
    return text === undefined ? undefined : { ...JSON.parse(text) };
  } catch {
    return undefined;
  }
}
