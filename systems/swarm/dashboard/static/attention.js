// What needs a person.

import { VERBS, act, actionButton, canAct, outcomes, send, taskButtons } from "./actions.js";
import { href } from "./address.js";
import { state } from "./api.js";
import { $, h } from "./dom.js";
import { number, plain, plural, sum } from "./format.js";
import { empty, listLink, rows, tag, taskLink, when } from "./parts.js";
import { noteListed } from "./reading.js";
import { inShownOrder, show } from "./steady.js";

const FOLDED = 3; // of each kind, so that one kind cannot hide the others
const KINDS = ["approval", "review", "landing", "silent", "held", "failed", "quarantined"];
const SOURCES = {
  restored: "Already restored from the journal.",
  missing: "Not on the board. To add it, mend the file in quarantine/ and restore it.",
  journal: "Damaged bytes of the journal.",
};

const body = $("#attention .body");
let isUnfolded = false;
let shown = [];
let lastDone = new Map(); // by target, what this page has done to it while the list stood still

export function drawAttention() {
  const { total, tasks, causes, files } = state.attention;
  const items = [...causes.map(causeItem), ...tasks.map(taskItem), ...files.map(fileItem)];
  const byKind = Map.groupBy(items, (item) => item.kind);
  const wanted = KINDS.flatMap((kind) => (byKind.get(kind) ?? []).slice(0, isUnfolded ? Infinity : FOLDED));
  const standsStill = total > 0 && body.matches(":hover");
  shown = standsStill ? inShownOrder(shown, wanted, items) : wanted;
  if (!standsStill) lastDone = new Map();
  const current = shown.filter((item) => !item.isGone);
  document.title = total ? `(${number(total)}) swarm` : "swarm";
  show("#attention .count", total > 0 && number(total));
  show(
    "#attention .body",
    total
      ? [rows(shown.map(row)), footer(total - tasksIn(current), items.length - current.length)]
      : empty(
          "Nothing needs you",
          "Approvals, reviews, questions, failures, silent holders and damaged files appear here.",
        ),
  );
}

const tasksIn = (items) => sum(items.map((item) => item.count ?? 1));

/** `left` counts tasks and files, and `folded` the rows that are at hand but not shown. */
function footer(left, folded) {
  const unfold = () => {
    isUnfolded = true;
    drawAttention();
  };
  const list = (status, text) => listLink("a.button.quiet", { status }, text);
  const ways =
    folded > 0
      ? h("button.quiet", { onclick: unfold }, `Show ${number(folded)} more`)
      : [`${number(left)} more`, list("HELD", "All held"), list("FAILED", "All failed")];
  return left > 0 && h("p.foot", ways);
}

function taskItem(task) {
  const { task_id, kind, state, agent, trouble, at } = task;
  const hasDied = state === "DIED";
  noteListed(task);
  const review = () => h("a.button", { href: href({ task: task_id }) }, "See diff");
  return {
    key: `${kind} ${task_id}`,
    target: task_id,
    kind,
    tone: hasDied ? "died" : kind,
    name: () => taskLink(task_id, task.title),
    why: kind === "silent" && !hasDied ? `no word from ${agent}` : plain(trouble),
    at,
    buttons: kind === "review" ? review : () => taskButtons(task),
  };
}

function causeItem({ cause, label, count, position, at }) {
  const tasks = plural(count, "task");
  const report = ({ done }) => {
    lastDone.set(cause, "Retried");
    return `Retried ${plural(done, "task")}${done < count ? `. The other ${number(count - done)} had changed.` : ""}`;
  };
  const retry = () => send("retry-cause", { cause, position }, `Retrying ${tasks}`, report);
  return {
    key: `cause ${cause}`,
    target: cause,
    kind: "failed",
    count,
    name: () => listLink("a.cut.name", { status: "FAILED", cause }, tasks),
    why: plain(label),
    at,
    buttons: () => actionButton("Retry all", `retry-cause ${cause}`, retry),
  };
}

function fileItem({ name, reason, source, at }) {
  const verbs = { restored: ["dismiss", "restore"], missing: ["restore", "dismiss"], journal: ["dismiss"] }[
    source
  ];
  const button = (verb, place) =>
    actionButton(VERBS[verb].label, `${verb} ${name}`, () => act({ verb, target: name }), !place);
  return {
    key: `file ${name}`,
    target: name,
    kind: "quarantined",
    name: () => h("span.cut.name.mono", { title: name }, name),
    why: `${SOURCES[source]} The damage: ${reason}`,
    at,
    buttons: () => verbs.map(button),
  };
}

function row({ key, target, kind, tone, name, why, at, buttons, isGone }) {
  return h(
    isGone ? "li.gone" : "li",
    { "data-key": key },
    tag(tone ?? kind),
    h("div.line", name(), h("span.cut.muted", { title: why }, why)),
    when(at),
    canAct() && h("div.actions", isGone ? h("span.muted", lastDone.get(target)) : buttons()),
  );
}

outcomes.addEventListener("done", ({ detail }) => lastDone.set(detail.target, VERBS[detail.verb].done));
// A finger leaves just before its click, which would miss if the rows closed up then.
body.onpointerleave = ({ pointerType }) => pointerType !== "touch" && state.attention && drawAttention();
