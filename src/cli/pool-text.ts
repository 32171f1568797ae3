/** Describes a pool, for `edgehub status` and `edgehub fleet`. The hub may be another release, with fewer fields. */

const VOTER_STATES: Record<string, string> = {
  up: "answers",
  "no-quorum": "has no quorum",
  down: "does NOT answer",
};

/** The leader is the member that holds the link to the cloud. A site with no link has none, and that is no fault. */
export function roleText({ role, leader }: { role: string; leader?: string }, leads: string): string {
  if (role === "leader") return leads;
  if (role !== "follower") return "works alone, without the pool's etcd";
  return leader ? `follows ${leader}` : "joined, with no uplink leader";
}

export function votersText(voters: { name: string; state: string }[]): string {
  const text = (state: string): string =>
    (Object.hasOwn(VOTER_STATES, state) && VOTER_STATES[state]) || "was not asked";
  return `voters: ${voters.map(({ name, state }) => `${name} ${text(state)}`).join(", ")}`;
}

export function survivalText({ survivesOneLoss, reason }: { survivesOneLoss?: string; reason?: string }): string {
  if (!survivesOneLoss) return "";
  if (survivesOneLoss === "yes") return "would survive the loss of any one machine";
  const verdict =
    survivesOneLoss === "no" ? "would NOT survive the loss of one machine" : "may not survive the loss of one machine";
  return `${verdict}${reason ? `: ${reason}` : ""}`;
}
