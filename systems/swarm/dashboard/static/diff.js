// The change of a task that waits for review.

import { get } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";

const RETRY_AFTER = 3000;

/** Only the open task's is kept. A commit's diff never changes, so it is fetched once. */
let latest = {};

/**
 * Null unless the task waits for review. Otherwise the `body` to draw, and the `commit` once that
 * has all of the diff. `redraw` is called when the diff has arrived.
 */
export function diffOf({ task_id, actions, review }, whole, redraw) {
  if (!actions.includes("land")) return null;
  const key = `${task_id} ${review.commit} ${whole}`;
  if (latest.key !== key || performance.now() > latest.retryAt) {
    const mine = (latest = { key, error: latest.key === key && latest.error });
    get("diff", { id: task_id, whole })
      .then(
        (diff) => Object.assign(mine, { diff }),
        (error) => Object.assign(mine, { error, retryAt: performance.now() + RETRY_AFTER }),
      )
      .then(redraw);
  }
  const { diff, error } = latest;
  if (!diff) {
    const text = error ? `The diff cannot be shown. ${sentence(error.message)}` : "Loading…";
    return { body: h("p.muted", {}, text) };
  }
  const lines = stretches(diff.patch).map(({ tone, text }) => h("span", { tone }, text));
  const body = [h("pre", {}, diff.summary), h("pre.diff", { tabindex: 0 }, lines)];
  return { body, commit: diff.commit, isCut: !diff.commit };
}

/** Consecutive lines of one kind are joined, which keeps a long diff cheap to draw. */
function stretches(patch) {
  const found = [];
  let isInHunk = false;
  for (const line of patch.split(/(?<=\n)/)) {
    if (line.startsWith("diff ")) isInHunk = false;
    if (line.startsWith("@@")) isInHunk = true;
    const tone = isInHunk ? ({ "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "context") : "file";
    if (found.at(-1)?.tone === tone) found.at(-1).text += line;
    else found.push({ tone, text: line });
  }
  return found;
}
