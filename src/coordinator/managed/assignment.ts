/** Checks an assignment. Anyone who may edit the Node can have written it, and parts of it become paths and URLs. */
import { isIP } from "node:net";
import { isDnsLabel } from "../../kube/index.js";
import type { Generation, PoolAssignment, PoolMember } from "../../pool-api/index.js";

/** These bound the status, the metrics' labels, and the connections to voters. */
const MAX = { problems: 20, voters: 7, nameLength: 253, textLength: 1_000 };

export class NewerVersionError extends Error {}

type Fields = Record<string, unknown>;

/** Throws an error that says what is wrong. Unknown fields are left out. */
export function parseAssignment(text: string): PoolAssignment {
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch {
    throw new Error("it is not JSON");
  }
  return checkAssignment(json);
}

export function checkAssignment(json: unknown): PoolAssignment {
  const { version, pool, members, current, next, previousEnded, problems = [] } = objectIn(json, "it");
  if (typeof version === "number" && version > 1) throw new NewerVersionError(`it has version ${version}`);
  if (version !== 1) throw new Error("it has no version");
  if (typeof previousEnded !== "boolean") throw new Error("previousEnded is not true or false");
  return {
    version,
    pool: nameIn(pool, "pool"),
    members: listIn(members, "members").map((member) => memberIn(member, "a member")),
    ...(current !== undefined && { current: generationIn(current, "current") }),
    previousEnded,
    ...(next !== undefined && { next: generationIn(next, "next") }),
    problems: listIn(problems, "problems").slice(0, MAX.problems).map(problemIn),
  };
}

function objectIn(value: unknown, what: string): Fields {
  if (typeof value !== "object" || !value || Array.isArray(value)) throw new Error(`${what} is not an object`);
  return value as Fields;
}

function listIn(value: unknown, what: string): unknown[] {
  if (!Array.isArray(value)) throw new Error(`${what} is not a list`);
  return value;
}

function nameIn(value: unknown, what: string): string {
  if (typeof value !== "string" || value.length > MAX.nameLength || /[^ -~]/.test(value))
    throw new Error(`${what} is not a name`);
  return value;
}

/** The address is empty while the member's Node has none. */
function memberIn(value: unknown, what: string): PoolMember {
  const { node, address } = objectIn(value, what);
  if (typeof address !== "string" || (address && (!isIP(address) || address.includes("%"))))
    throw new Error(`the address of ${what} is not an IP address`);
  return { node: nameIn(node, `the node of ${what}`), address };
}

function generationIn(value: unknown, what: string): Generation {
  const { id, port, ...rest } = objectIn(value, what);
  if (typeof id !== "string" || !isDnsLabel(id)) throw new Error(`${what}.id is not a DNS label`);
  if (typeof port !== "number" || !Number.isInteger(port) || port < 1 || port > 65_535)
    throw new Error(`${what}.port is not a port`);
  const voters = listIn(rest.voters, `${what}.voters`).map((voter) => memberIn(voter, "a voter"));
  if (voters.length === 0 || voters.length > MAX.voters) throw new Error(`${what} has ${voters.length} voters`);
  if (voters.some(({ address }) => !address)) throw new Error("a voter has no address");
  return { id, voters, port };
}

function problemIn(value: unknown): PoolAssignment["problems"][number] {
  const { code, message, hint, waiting } = objectIn(value, "a problem");
  if (typeof code !== "string" || !isDnsLabel(code) || typeof message !== "string" || typeof hint !== "string")
    throw new Error("a problem lacks its code, message or hint");
  return {
    code,
    message: message.slice(0, MAX.textLength),
    hint: hint.slice(0, MAX.textLength),
    ...(waiting === true && { waiting }),
  };
}
