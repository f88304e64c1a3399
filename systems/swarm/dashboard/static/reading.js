// Which version of each task the person knows. A decision is sent for that version, so the server
// refuses it if the task has changed since. This lasts as long as the browser's tab, reloads included.

import { get } from "./api.js";

/** `{revision, created_at}`, the `digest` if all its content was shown, and any verb `refused` since. */
export const known = (id) => JSON.parse(sessionStorage.getItem(`known ${id}`));
export const forget = (id) => sessionStorage.removeItem(`known ${id}`);
const remember = (id, version) => sessionStorage.setItem(`known ${id}`, JSON.stringify(version));

export const awaitsDecision = (task) => ["approve", "land"].includes(task.actions[0]);

/** A row shows too little to approve by, but a change after it was drawn is still pointed out. */
export function noteListed(task) {
  const { task_id, revision, created_at } = task;
  if (awaitsDecision(task) && !known(task_id)) remember(task_id, { revision, created_at });
}

/** From now on the person is taken to know this version, whose content is on the screen. */
export function noteRead({ task_id, revision, created_at, digest }) {
  remember(task_id, { revision, created_at, digest });
}

export const noteRefusal = ({ target, revision, created_at, verb }) =>
  remember(target, { revision, created_at, ...known(target), refused: verb });

/** A task's page, whose `changes` say how it differs from the known version. */
export function load(id, whole = null, ask = get) {
  const { revision, created_at } = known(id) ?? {};
  return ask("task", { id, whole, since: revision, created_at });
}

/** Whether the task's `changes` must be pointed out. */
export function hasChanged(task) {
  const { edits = [], is_replaced, is_unknown } = task.changes ?? {};
  return Boolean(
    known(task.task_id)?.refused || edits.length || is_replaced || (is_unknown && awaitsDecision(task)),
  );
}
