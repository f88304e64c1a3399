// What needs a person.

import { state } from "./api.js";
import { $, h, render } from "./dom.js";
import { number } from "./format.js";
import { actions, empty, more, rows, tag, taskLink, when } from "./parts.js";
import { showOnly } from "./tasks.js";

const FOLDED = 3; // of each kind, so that one kind cannot hide the others
let isUnfolded = false;

export function drawAttention() {
  const { total, tasks, files } = state.attention;
  const kinds = [...Map.groupBy(tasks, (task) => task.kind).values()].map((some) => some.map(taskRow));
  const shown = [...kinds, files.map(fileRow)].flatMap((some) => (isUnfolded ? some : some.slice(0, FOLDED)));
  document.title = total ? `(${number(total)}) swarm` : "swarm";
  render($("#attention .count"), total > 0 && number(total));
  render(
    $("#attention .body"),
    total
      ? [rows(shown), footer(total - shown.length, tasks.length + files.length > shown.length)]
      : empty("Nothing needs you", "Approvals, holds, failures, silent holders and damaged files appear here."),
  );
}

function footer(left, canUnfold) {
  const unfold = () => {
    isUnfolded = true;
    drawAttention();
  };
  if (canUnfold) return more(`${number(left)} more`, unfold);
  const list = (status, text) => h("button.quiet", { onclick: () => showOnly({ status }) }, text);
  return left > 0 && h("p.foot", {}, `${number(left)} more`, list("HELD", "All held"), list("FAILED", "All failed"));
}

function taskRow(task) {
  const why = task.kind === "silent" ? `no word from ${task.agent}` : task.trouble;
  const name = taskLink(task.task_id, task.title);
  return row(task.kind, task.task_id, name, why, task.at, task.actions);
}

function fileRow(file) {
  const name = h("span.cut.mono", { title: "Mend it in quarantine/, then restore it" }, file.name);
  return row("quarantined", file.name, name, file.reason, file.at, ["restore"]);
}

function row(kind, target, name, why, moment, verbs) {
  const words = h("div.line", {}, name, h("span.cut.muted", { title: why }, why));
  return h("li", { "data-key": `${kind} ${target}` }, tag(kind), words, when(moment), actions(verbs, target));
}
