// What a task will run and how that has changed, for its page and for the approval of a selection.

import { h } from "./dom.js";
import { label, plural } from "./format.js";
import { section } from "./parts.js";

/** `task.digest` is missing if the server has cut any of this. */
export function content(task) {
  const text = (name, value) => section(name, value && h("pre", {}, value));
  return [
    text("Command", task.command),
    text("Folder", task.cwd),
    text("Environment", task.env),
    text("Payload", task.payload),
  ];
}

export function changeList(task) {
  const { edits = [], status_before = task.status, new_notes, is_replaced, is_unknown } = task.changes ?? {};
  const value = (tone, when, text) => h("pre", { tone }, h("b", {}, when), text ?? "(none)");
  const edit = ({ field, before, after }) => [
    h("p", {}, label(field), before === after && ": it differs only in a secret, or in a part that is cut"),
    value("removed", "Was: ", before),
    value("added", "Now: ", after),
  ];
  const [before, now] = [status_before, task.status].map((status) => label(status).toLowerCase());
  return [
    is_replaced && h("p", {}, "The task that you saw is gone. This is another, with the same id."),
    is_unknown && h("p", {}, "The version that you saw is no longer in the journal, so read all of it."),
    before !== now && h("p", {}, `It was ${before}, and is now ${now}.`),
    new_notes > 0 && h("p", {}, `It has ${plural(new_notes, "new note")}.`),
    edits.map(edit),
  ];
}
