/** Decides from the rounds of probes whether a peer is dead. */
import type { Finding } from "./probe.js";

export type Verdict =
  | "alive"
  | "dead"
  /** The machine answers again, but its pods may not have started, or may have other addresses. */
  | "returning"
  /** Its hub stays in etcd while it answers no probe, so its silence means nothing. */
  | "unprobed";

export const ROUND_MS = 1_000;
/** Silence is counted in rounds and not in time, so a pause of this process or machine adds at most one. */
export const SILENT_ROUNDS = 5;
/** A dead hub's key outlasts it by its lease of 8 s, and etcd starts that again when it elects a leader. */
export const MEMBER_ROUNDS = 25;
/** A hub writes its pods' states just after it joins, but a restarted etcd shows its old key for 3 s before that. */
export const SETTLE_ROUNDS = 5;
/** Without etcd, nobody can tell this hub the new addresses. A machine has started its pods by then. */
export const MAX_RETURNING_ROUNDS = 60;

export function isLeftOut(verdict: Verdict): boolean {
  return verdict === "dead" || verdict === "returning";
}

export class PeerState {
  private hasMachineAnswered = false;
  private silentRounds = 0;
  /** The rounds in a row in which the peer was in etcd and silent. */
  private silentMemberRounds = 0;
  private returningRounds = 0;
  /** The rounds in a row in which the peer was in etcd and returning. */
  private settledRounds = 0;

  constructor(public verdict: Verdict = "alive") {}

  /** `isMember` says whether the peer's hub is in etcd. It is false while etcd cannot be reached. */
  note(finding: Finding, isMember: boolean): void {
    if (finding === "silence") this.noteSilence(isMember);
    else if (finding !== "unknown") this.noteAnswer(finding, isMember);
  }

  private noteSilence(isMember: boolean): void {
    this.silentRounds++;
    this.silentMemberRounds = isMember ? this.silentMemberRounds + 1 : 0;
    if (this.silentMemberRounds >= MEMBER_ROUNDS) this.verdict = "unprobed";
    if (this.verdict === "unprobed" || this.silentRounds < SILENT_ROUNDS) return;
    // A firewall may drop the probes of a peer that has never answered, so its key in etcd must expire first.
    if (isMember && !this.hasMachineAnswered) return;
    this.verdict = "dead";
    this.returningRounds = 0;
    this.settledRounds = 0;
  }

  private noteAnswer(finding: "pod" | "machine", isMember: boolean): void {
    this.silentRounds = 0;
    this.silentMemberRounds = 0;
    if (finding === "machine") this.hasMachineAnswered = true;
    if (finding === "pod" || !isLeftOut(this.verdict)) {
      this.verdict = "alive";
      return;
    }
    this.returningRounds++;
    this.settledRounds = isMember ? this.settledRounds + 1 : 0;
    const isBack = this.settledRounds >= SETTLE_ROUNDS || this.returningRounds >= MAX_RETURNING_ROUNDS;
    this.verdict = isBack ? "alive" : "returning";
  }
}
