import { randomBytes } from "node:crypto";
import { crc32 } from "node:zlib";
import { type Admin, type Answer, configMap, type Json, namespace } from "../lab/index.js";

const stateOf = ({ metadata, data }: Json) => `${metadata.name}@${metadata.resourceVersion} ${crc32(data.fill)}`;

/** The ConfigMaps of one namespace that have a label, and all that they have ever been. */
export class Collection {
  readonly path: string;
  readonly #timelines = new Map<string, { version: number; state: string | undefined }[]>();

  constructor(
    private readonly admin: Admin,
    readonly namespace: string,
    readonly size: number,
    private readonly bytesEach: number,
  ) {
    this.path = `/api/v1/namespaces/${namespace}/configmaps?labelSelector=in`;
  }

  async create(): Promise<this> {
    await this.admin.create(namespace(this.namespace));
    await this.changeAll();
    return this;
  }

  /** To a watch, an object that loses the label is deleted. */
  async change(index: number, isMember = true): Promise<number> {
    const data = { fill: randomBytes(this.bytesEach / 2).toString("hex") };
    const meta = { namespace: this.namespace, labels: isMember ? { in: "" } : {} };
    const object = await this.admin.apply(configMap(`item-${index}`, data, meta));
    const [{ name }, version] = [object.metadata, Number(object.metadata.resourceVersion)];
    const timeline = this.#timelines.get(name) ?? [];
    timeline.push({ version, state: isMember ? stateOf(object) : undefined });
    this.#timelines.set(name, timeline);
    return version;
  }

  async changeAll(): Promise<void> {
    for (let index = 0; index < this.size; index++) await this.change(index);
  }

  /** By default, now. */
  stateAt(version = Infinity): string[] {
    return [...this.#timelines.values()]
      .flatMap((timeline) => timeline.findLast((moment) => moment.version <= version)?.state ?? [])
      .sort();
  }
}

export const versionOf = (list: Json): number => Number(list.metadata.resourceVersion);

/** As `stateAt` gives it, or the status if it is no list. */
export function stateIn(answer: Answer): string[] | number {
  return answer.status === 200 ? answer.json.items.map(stateOf).sort() : answer.status;
}
