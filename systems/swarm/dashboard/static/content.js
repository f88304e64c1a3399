// What a decision is about: what a task will run, its diff, and how they have changed.

import { get } from "./api.js";
import { h } from "./dom.js";
import { label, plural, sentence } from "./format.js";
import { section } from "./parts.js";

const RETRY_AFTER = 3000;

/** Only the open task's diff is kept. A commit's diff never changes, so it is fetched once. */
let latest = {};

/** `task.digest` is missing if the server has cut any of this. */
export function content(task) {
  const text = (name, value) => section(name, value && h("pre", value));
  return [
    text("Command", task.command),
    text("Folder", task.cwd),
    text("Environment", task.env),
    text("Payload", task.payload),
  ];
}

export function changeList(task) {
  const { edits = [], status_before = task.status, new_notes, is_replaced, is_unknown } = task.changes ?? {};
  const value = (tone, when, text) => h("pre", { tone }, h("b", when), text ?? "(none)");
  const edit = ({ field, before, after }) => [
    h("p", label(field), before === after && ": it differs only in a secret, or in a part that is cut"),
    value("removed", "Was: ", before),
    value("added", "Now: ", after),
  ];
  const [before, now] = [status_before, task.status].map((status) => label(status).toLowerCase());
  return [
    is_replaced && h("p", "The task that you saw is gone. This is another, with the same id."),
    is_unknown && h("p", "The version that you saw is no longer in the journal, so read all of it."),
    before !== now && h("p", `It was ${before}, and is now ${now}.`),
    new_notes > 0 && h("p", `It has ${plural(new_notes, "new note")}.`),
    edits.map(edit),
  ];
}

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
    return { body: h("p.muted", text) };
  }
  const lines = stretches(diff.patch).map(({ tone, text }) => h("span", { tone }, text));
  const body = [h("pre", diff.summary), h("pre.diff", { tabindex: 0 }, lines)];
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
