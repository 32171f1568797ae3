import { count } from "../../base/index.js";
import type { Redundancy, Voter } from "../contract.js";

export interface RedundancyInputs {
  voters: Voter[];
  /** The controller puts each voter on a node of its own. Where an etcd of one's own runs, nobody has said. */
  isManaged: boolean;
  hasSession: boolean;
  /** The voters that serve the hub on that node, if it has said. */
  servedBy(node: string): string[] | undefined;
}

/** Judges whether the pool's etcd would keep a quorum through the loss of any one machine. In doubt it is not `yes`. */
export function redundancyOf({ voters, isManaged, hasSession, servedBy }: RedundancyInputs): Redundancy {
  const verdict = (survivesOneLoss: Redundancy["survivesOneLoss"], reason: string): Redundancy => ({
    voters,
    survivesOneLoss,
    reason,
  });
  const namesIn = (...states: Voter["state"][]): string[] =>
    voters.filter(({ state }) => states.includes(state)).map(({ name }) => name);
  const [failed, unknown] = [namesIn("down", "no-quorum"), namesIn("unknown")];
  const spare = voters.length - (Math.floor(voters.length / 2) + 1);

  if (voters.length === 0)
    return isManaged ? verdict("no", "it has no etcd yet") : verdict("unknown", "its etcd has not listed its voters");
  if (spare === 0) {
    const names = voters.map(({ name }) => name).join(" and ");
    return verdict("no", `it has ${count(voters.length, "voter")}, and stops without ${names}`);
  }
  if (failed.length >= spare)
    return verdict("no", `${failed.join(", ")} ${failed.length === 1 ? "is" : "are"} not serving`);
  if (failed.length + unknown.length >= spare) return verdict("unknown", `${unknown.join(", ")} could not be asked`);
  if (!hasSession) return verdict("unknown", "this hub has not joined its etcd");
  if (!isManaged) return verdict("unknown", "its voters are not known to be on separate machines");
  const isApart = (field: "name" | "address"): boolean =>
    new Set(voters.map((voter) => voter[field])).size === voters.length;
  if (!isApart("name") || !isApart("address")) return verdict("no", "two of its voters are on one machine");
  // All three may serve this hub through one of them, while the other two cannot reach each other.
  for (const { name } of voters) {
    const unreached = voters.find((other) => servedBy(name)?.includes(other.name) === false);
    if (unreached) return verdict("no", `${unreached.name} does not serve the hub on ${name}`);
  }
  const silent = voters.find(({ name }) => !servedBy(name));
  if (silent) return verdict("unknown", `the hub on ${silent.name} has not said which voters it reaches`);
  return verdict("yes", `${namesIn("up").length} of its ${voters.length} voters are serving`);
}
