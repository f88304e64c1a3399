// Buttons that change the board. Each request names the version of its task that the person saw.

import { go, view } from "./address.js";
import { get, post, state } from "./api.js";
import { h } from "./dom.js";
import { draftOf, dropDraft, givenName } from "./drafts.js";
import { sentence } from "./format.js";
import { confirm, toast } from "./notices.js";
import { reloadAll } from "./polling.js";
import { awaitsDecision, forget, known } from "./reading.js";
import { isUnsettled } from "./steady.js";

export const VERBS = {
  approve: { label: "Approve", doing: "Approving", done: "Approved" },
  reject: { label: "Reject", doing: "Rejecting", done: "Rejected" },
  land: { label: "Approve and land", doing: "Landing", done: "Landed" },
  send_back: { label: "Send back", doing: "Sending back", done: "Sent back" },
  resume: { label: "Resume", doing: "Resuming", done: "Resumed" },
  retry: { label: "Retry", doing: "Retrying", done: "Retried" },
  hold: { label: "Hold", doing: "Holding", done: "Held" },
  cancel: { label: "Cancel task", doing: "Cancelling", done: "Cancelled" },
  restore: { label: "Restore", doing: "Restoring", done: "Restored" },
  dismiss: { label: "Dismiss", doing: "Dismissing", done: "Dismissed" },
};
const ERROR_SHOWN = 12_000;
const LANDING_POLL = 500;

/** Fires "done" after an action on a target, and "refused" if its task had changed. */
export const outcomes = new EventTarget();
const underWay = new Set();

/** False until the server has said that it takes actions. */
export const canAct = () => state.board?.read_only === false;

/** False, with a message, if the page changed too shortly before the click. */
export function acceptClick(click) {
  if (!isUnsettled(click)) return true;
  click.preventDefault();
  toast("Nothing was done: the page changed just as you pressed. Look, and press again.");
  return false;
}

/** `means` must change whenever a press would do something else. Nothing when read-only. */
export function actionButton(text, means, perform, isPrimary = true) {
  const onclick = async (click) => {
    if (underWay.has(means) || !acceptClick(click)) return;
    const button = click.currentTarget;
    underWay.add(means);
    button.ariaBusy = "true";
    await perform().finally(() => underWay.delete(means));
    button.ariaBusy = null;
  };
  const attributes = {
    "data-key": text,
    "data-means": means,
    "aria-busy": underWay.has(means) || null,
    onclick,
  };
  return canAct() && h(isPrimary ? "button" : "button.quiet", attributes, text);
}

/**
 * A button for each of a task's actions. `page` is missing in a row. On the task's page it has
 * `note()`, which gives the typed text, and the `commit` of the diff that is shown.
 */
export function taskButtons(task, page = null, isFirstPrimary = true) {
  const { task_id, status, revision, actions } = task;
  // Heartbeats raise a running task's revision, and the server disregards them too.
  const version = ["CLAIMED", "IN_PROGRESS"].includes(status) ? status : revision;
  const button = (verb, place) => {
    const asksFirst = verb === "cancel" || (!page && needsThePage(verb, task));
    const [text, means] = [VERBS[verb].label + (asksFirst ? "…" : ""), `${verb} ${task_id} ${version}`];
    return actionButton(text, means, () => press(verb, task, page), isFirstPrimary && !place);
  };
  // A second press of "Approve and land" must not find "Hold" in its place.
  const isLanding = page && task.state === "LANDING";
  return [isLanding && h("button", { "data-key": "landing", disabled: "" }, "Landing…"), actions.map(button)];
}

/** Why this cannot be done from a list, if it cannot. */
export function needsThePage(verb, { task_id, has_choices }) {
  if (draftOf(task_id).text) return "You have typed text for this task. Send it or delete it there.";
  if (verb === "resume" && has_choices) return "Choose one of its answers.";
  if (verb === "approve" && !known(task_id)?.digest) return "Read what it will run, and then approve it.";
}

async function press(verb, task, page) {
  const target = task.task_id;
  if (!page && needsThePage(verb, task)) {
    go({ task: target });
    return toast(`Nothing was done yet. ${needsThePage(verb, task)}`);
  }
  // A decision is for the version that was read, and not for the latest.
  const { revision, created_at, digest } = (awaitsDecision(task) && known(target)) || task;
  if (verb === "cancel" && !(await confirmCancelling(task))) return;
  const evidence = ["approve", "land"].includes(verb) && { digest, commit: page?.commit };
  await act({ verb, target, revision, created_at, note: page?.note(), ...evidence });
}

const confirmCancelling = ({ title, task_id }) =>
  confirm(
    `Cancel the task “${title || task_id}”?`,
    "Cancel the task",
    h("p.muted", "It will not run, and a result from its holder is refused. It can be retried later."),
  );

export async function act(action) {
  const { verb, target } = action;
  const [doing, done] = [`${VERBS[verb].doing} ${target}`, `${VERBS[verb].done} ${target}`];
  const error = await send("actions", { ...action, by: givenName() }, doing, () =>
    verb === "land" ? `Approved ${target}` : done,
  );
  if (!error) announceDone(action);
  else if (error.code === "task_changed")
    outcomes.dispatchEvent(new CustomEvent("refused", { detail: action }));
  else if (error.code === "permission_denied" && view.task !== target) go({ task: target }); // to give a name
}

/** A landing outlasts its request, and is a state of its task. Say how it ends. */
async function followLanding(id) {
  let task;
  do {
    await new Promise((resolve) => setTimeout(resolve, LANDING_POLL));
    task = await get("task", { id }).catch((error) => error.status === 404 && { why: error.message });
  } while (!task || task.state === "LANDING");
  const note = task.notes?.shown.at(-1)?.text;
  if (task.status === "COMPLETED") toast(`Landed ${id}`);
  else toast(`${id} ${note?.startsWith("did not land") ? note : `did not land: ${task.why}`}`, ERROR_SHOWN);
}

export function announceDone(action) {
  if (action.verb === "land") followLanding(action.target);
  forget(action.target);
  if (draftOf(action.target).text === action.note) dropDraft(action.target);
  outcomes.dispatchEvent(new CustomEvent("done", { detail: action }));
}

/** Post a change, and say how it goes. `report(answer)` words success. Resolves to any error. */
export async function send(route, body, doing, report) {
  try {
    toast(`${doing}…`, null);
    toast(report(await post(route, body)));
  } catch (error) {
    toast(`${doing} failed. ${explain(error)}`, ERROR_SHOWN);
    return error;
  } finally {
    reloadAll();
  }
}

function explain(error) {
  if (error.code === "task_changed") return "The task has changed since you saw it, so nothing was done.";
  if (error.status) return sentence(error.message);
  return "The server does not answer, so it may or may not have happened. Trying again is safe.";
}
