// What has been typed for a task and not yet sent. It lasts as long as the browser's tab.

/** With its `text` go the `verb` and the `question` that the task had when the typing began. */
export const draftOf = (id) => JSON.parse(sessionStorage.getItem(`draft ${id}`)) ?? { text: "" };
export const dropDraft = (id) => sessionStorage.removeItem(`draft ${id}`);

export function saveDraft({ task_id, actions, question }, text) {
  if (!text) return dropDraft(task_id);
  const draft = { verb: actions[0] ?? null, question, ...draftOf(task_id), text };
  sessionStorage.setItem(`draft ${task_id}`, JSON.stringify(draft));
}

/** Whether sending the draft would now do something other than what it was typed for. */
export function isOvertaken({ task_id, actions, question }) {
  const draft = draftOf(task_id);
  return Boolean(draft.text) && (draft.verb !== (actions[0] ?? null) || draft.question !== question);
}

/** The name that the person has given for their actions. Without one the server uses its user's. */
export const givenName = () => sessionStorage.getItem("name")?.trim() || null;
export const typedName = () => sessionStorage.getItem("name") ?? "";
export const saveName = (name) => sessionStorage.setItem("name", name);
