import type { Problems } from "../../base/index.js";
import { queryPath } from "../../kube/index.js";
import type { View } from "../views/view.js";

const CODE = "view-behind";

/** Reports the watched views that do not catch up although the link is up, as one problem. */
export class ViewsBehind {
  private readonly causes = new Map<View, string>();

  constructor(private readonly problems: Problems) {}

  /** With no `cause`, the view has caught up or is no longer watched. */
  set(view: View, cause: string | undefined): void {
    if (cause === undefined) this.causes.delete(view);
    else this.causes.set(view, cause);
    const [first] = this.causes;
    if (!first) {
      this.problems.clear(CODE);
      return;
    }
    const others = this.causes.size > 1 ? ` and ${this.causes.size - 1} more views` : "";
    this.problems.report({
      code: CODE,
      message: `${queryPath(first[0].record.spec.query)}${others} cannot be brought up to date: ${first[1]}`,
      hint: "check the link and the API server's load; the hub keeps trying, and marks its answers with their age",
    });
  }
}
