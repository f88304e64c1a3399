// On a task's page: its question, the field for an answer or a note, and its buttons.

import { act, actionButton, canAct, taskButtons } from "./actions.js";
import { h } from "./dom.js";
import { draftOf, dropDraft, isOvertaken, saveDraft, saveName, typedName } from "./drafts.js";
import { ago, plain } from "./format.js";
import { toast } from "./notices.js";
import { awaitsDecision } from "./reading.js";

const PROMPTS = {
  resume: "Your answer. Enter sends it",
  retry: "A note for the next run. Enter retries",
  hold: "A reason. Enter holds the task",
  approve: "A reason (optional)",
  land: "What should change, if you send it back",
};
const MOST_LINES = 10;

export const isQuestion = (task) => task.actions[0] === "resume" && Boolean(task.question);

export const question = (author, text) =>
  h(
    "blockquote",
    h("p.muted", author ? `${author} asked` : "Held with this reason"),
    h("p.question", plain(text)),
  );

/** `commit` is that of the diff on the screen, if all of it is there. */
export function form(task, commit, redraw) {
  const draft = draftOf(task.task_id);
  const choices = isQuestion(task) && task.choices?.length > 0 && task.choices;
  const others = choices ? { ...task, actions: task.actions.slice(1) } : task;
  // A draft stays in view even if the task has moved on, so that it can be copied.
  const hasField = Boolean(draft.text) || (task.actions.length > 0 && !choices);
  const controls = [
    hasField && field(task, redraw),
    choices && choices.map((choice) => choiceButton(task, choice)),
    taskButtons(others, { note: () => draftOf(task.task_id).text, commit }, !choices),
  ];
  const canBeSteered = canAct() && (hasField || choices);
  const parts = [
    canAct() && isOvertaken(task) && overtaken(task, draft, redraw),
    isQuestion(task) && question(task.held_by, task.question),
    isQuestion(task) &&
      task.held_until &&
      h("p.muted", `Without an answer, it goes on ${ago(task.held_until)}.`),
    canBeSteered && h("div.actions", { "data-key": "actions" }, controls),
    canAct() && awaitsDecision(task) && signature(task),
  ];
  return parts.some(Boolean) && h("section.form", { "data-key": "form" }, parts);
}

function field(task, redraw) {
  const [verb, { text }] = [task.actions[0], draftOf(task.task_id)];
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (event.repeat || !event.target.value.trim()) return;
    if (isOvertaken(task)) toast("Nothing was done: this task has moved on since you began to type.");
    else if (awaitsDecision(task) || task.choices?.length) toast("To decide, press one of the buttons.");
    else event.target.parentNode.querySelector("button:enabled")?.click();
  };
  const oninput = (event) => {
    saveDraft(task, event.target.value);
    redraw();
  };
  return h("textarea", {
    "data-key": "note",
    "aria-label": verb === "resume" ? "Answer" : "Note",
    title: "Shift+Enter begins a new line",
    placeholder: PROMPTS[verb],
    rows: Math.min(text.split("\n").length, MOST_LINES),
    value: text,
    oninput,
    onkeydown,
  });
}

const choiceButton = ({ task_id, revision, created_at }, note) =>
  actionButton(note, `answer ${task_id} ${revision} ${note}`, () =>
    act({ verb: "resume", target: task_id, revision, created_at, note }),
  );

/** Nobody may approve their own work, so whoever claimed it under the default name gives another. */
const signature = (task) =>
  h(
    "label.line.muted.signature",
    { "data-key": "signature" },
    "Signed as",
    h("input", {
      placeholder: task.default_name,
      value: typedName(),
      maxlength: 200,
      oninput: (event) => saveName(event.target.value),
    }),
  );

function overtaken(task, draft, redraw) {
  const discard = () => {
    dropDraft(task.task_id);
    redraw();
  };
  return h(
    "section.changes",
    { "data-key": "overtaken", role: "alert" },
    h("b", "This task has moved on since you began to type, so Enter will not send your text."),
    draft.verb === "resume" && draft.question && h("p.prose", "You were answering: ", plain(draft.question)),
    h("p", h("button", { onclick: discard }, "Discard my text")),
  );
}
