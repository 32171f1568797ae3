/** What careless clients do to a hub. */
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import type { Client } from "../../lab/index.js";

/** Runs `count` jobs, `width` at a time. */
export async function inLanes(count: number, width: number, job: (index: number) => Promise<unknown>): Promise<void> {
  let next = 0;
  const lane = async () => {
    while (next < count) await job(next++);
  };
  await Promise.all(Array.from({ length: width }, lane));
}

export async function openSocket(port: number): Promise<Socket> {
  const socket = connect(port, "127.0.0.1").on("error", () => {});
  await once(socket, "connect");
  return socket;
}

export function getRequest(path: string, headers = ""): string {
  return `GET ${path} HTTP/1.1\r\nHost: 127.0.0.1\r\nUser-Agent: careless\r\n${headers}\r\n`;
}

/** Starts a watch and walks away: by a close or a reset once it has begun, or before any answer. Gives its status. */
export async function abandonWatch(port: number, path: string, index: number): Promise<number | undefined> {
  const socket = await openSocket(port);
  await new Promise((written) => socket.write(getRequest(path), written));
  if (index % 5 === 0) return void socket.destroy();
  const first = await new Promise((heard) => socket.once("data", heard).once("close", heard));
  if (index % 2 === 0) socket.resetAndDestroy();
  else socket.destroy();
  return Number(String(first).split(" ")[1]);
}

/** Asks, and never takes a byte of the answer. */
export async function neverRead(port: number, path: string): Promise<Socket> {
  const socket = (await openSocket(port)).pause();
  socket.write(getRequest(path));
  return socket;
}

/** Each index is a question that was never asked before. Gives the answer's status. */
export async function postReview(client: Client, index: number): Promise<number> {
  const [group, kind, spec] =
    index % 2 === 0
      ? ["authentication", "TokenReview", { token: `token-${index}` }]
      : [
          "authorization",
          "SubjectAccessReview",
          { user: `u${index}`, nonResourceAttributes: { verb: "get", path: "/" } },
        ];
  const apiVersion = `${group}.k8s.io/v1`;
  const body = { apiVersion, kind, spec };
  return (await client.request("POST", `/apis/${apiVersion}/${kind.toLowerCase()}s`, { body })).status;
}
