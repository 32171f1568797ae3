/** Three voters of real etcd, each of which can be split from the others. */
import { once } from "node:events";
import { cpSync } from "node:fs";
import { connect, createServer, type Server, type Socket } from "node:net";
import { join } from "node:path";
import { Etcd } from "../../lab/etcd.js";
import { Client, freePort, scratchDir, tool, until } from "../../lab/index.js";
import { removeDir } from "../../lab/scratch.js";

export class EtcdCluster {
  readonly voters: Etcd[] = [];
  readonly #relays: Server[] = [];
  readonly #connections = new Set<{ ends: number[]; socket: Socket }>();
  #isolated: number | undefined;

  static async start(): Promise<EtcdCluster> {
    const cluster = new EtcdCluster();
    const urls = [];
    for (let count = 0; count < 9; count++) urls.push(`http://127.0.0.1:${await freePort()}`);
    const [clients, peers, relays] = [urls.slice(0, 3), urls.slice(3, 6), urls.slice(6)];
    for (const [index, url] of clients.entries()) {
      await cluster.#relay(index, relays, peers[index]);
      const dataDir = join(scratchDir("etcd"), "data");
      const flags = [
        `--name=v${index}`,
        `--data-dir=${dataDir}`,
        `--listen-client-urls=${url}`,
        `--advertise-client-urls=${url}`,
        `--listen-peer-urls=${peers[index]}`,
        `--initial-advertise-peer-urls=${relays[index]}`,
        `--initial-cluster=${relays.map((relay, other) => `v${other}=${relay}`).join()}`,
        "--pre-vote",
      ];
      cluster.voters.push(new Etcd(await tool("etcd"), flags, new Client({ url }), dataDir));
    }
    await Promise.all(cluster.voters.map((voter) => voter.start()));
    return cluster;
  }

  /** Undefined heals the split. */
  isolate(index: number | undefined): void {
    this.#isolated = index;
    for (const { ends, socket } of this.#connections) if (ends.includes(index)) socket.destroy();
  }

  async makeLeader(index: number): Promise<void> {
    const call = async (voter: Etcd, method: string, body = {}) =>
      (await voter.client.request("POST", `/v3/maintenance/${method}`, { body })).json;
    await until(async () => {
      const { header, leader } = await call(this.voters[index], "status");
      if (leader === header.member_id) return true;
      await Promise.all(this.voters.map((voter) => call(voter, "transfer-leadership", { targetID: header.member_id })));
    }, `voter ${index} to lead`);
  }

  /** Copies all voters' data at one moment. Returns what `restore` takes. */
  snapshot(): string[] {
    for (const voter of this.voters) voter.signal("SIGSTOP");
    const copies = this.voters.map(({ dataDir }) => {
      const copy = scratchDir("snapshot");
      cpSync(dataDir, copy, { recursive: true, filter: (path) => !path.endsWith(".tmp") });
      return copy;
    });
    for (const voter of this.voters) voter.signal("SIGCONT");
    return copies;
  }

  /** Starts again from a snapshot, or empty without one. */
  async restore(snapshot: string[] = []): Promise<void> {
    await Promise.all(this.voters.map((voter) => voter.kill()));
    await Promise.all(this.voters.map((voter, index) => voter.restore(snapshot[index])));
    for (const copy of snapshot) removeDir(copy);
  }

  async stop(): Promise<void> {
    await Promise.all(this.voters.map((voter) => voter.kill()));
    for (const relay of this.#relays) relay.close();
    for (const voter of this.voters) removeDir(voter.dataDir);
  }

  /** A voter has one address for all its peers, so the relay tells them apart by a header of their first request. */
  async #relay(index: number, relays: string[], target: string): Promise<void> {
    const server = createServer({ noDelay: true }, (socket) => {
      socket.on("error", () => {});
      socket.once("data", (first) => {
        const from = /^x-peerurls: (\S+)/im.exec(first.toString("latin1"))?.[1];
        const connection = { ends: [index, relays.indexOf(from)], socket };
        if (connection.ends.includes(this.#isolated)) return void socket.destroy();
        const onward = connect({ port: Number(new URL(target).port), host: "127.0.0.1", noDelay: true });
        this.#connections.add(connection);
        onward.on("error", () => {}).on("close", () => socket.destroy());
        socket.on("close", () => this.#connections.delete(connection) && onward.destroy());
        onward.write(first);
        socket.pipe(onward).pipe(socket);
      });
    });
    this.#relays.push(server);
    await once(server.listen(Number(new URL(relays[index]).port), "127.0.0.1"), "listening");
  }
}
