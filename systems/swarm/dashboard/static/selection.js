// Selecting tasks in the list, and acting on them together.

import {
  VERBS,
  acceptClick,
  actionButton,
  announceDone,
  canAct,
  needsThePage,
  outcomes,
  send,
} from "./actions.js";
import { changeList, content } from "./content.js";
import { h } from "./dom.js";
import { givenName } from "./drafts.js";
import { number, plural, sentence } from "./format.js";
import { confirm, toast } from "./notices.js";
import { taskLink } from "./parts.js";
import { awaitsDecision, known, load, noteListed, noteRead } from "./reading.js";
import { show } from "./steady.js";

const BULK_VERBS = ["approve", "resume", "retry", "hold", "reject", "cancel"];
const CONFIRMED = ["approve", "reject", "cancel"];
const NAMED = 8;
const AT_ONCE = 6; // requests

/** By id, each task as it was when it was selected. It lasts across pages and filters. */
const selected = new Map();
/** The tasks that the last action left alone, each with the server's `code` and `message`. */
let leftAlone = [];
let redraw = () => {};

export const onSelectionChange = (listener) => (redraw = listener);

const isSelectable = (task) => task.actions.some((verb) => BULK_VERBS.includes(verb));

/** One checkbox for all of `tasks`. A task with nothing to be done gets a gap in its place. */
export function checkbox(tasks, name) {
  const some = tasks.filter((task) => isSelectable(task) || selected.has(task.task_id));
  const checked = some.every((task) => selected.has(task.task_id));
  const onclick = (click) => {
    if (!acceptClick(click)) return;
    for (const task of some) {
      if (checked) selected.delete(task.task_id);
      else selected.set(task.task_id, task);
    }
    redraw();
  };
  const attributes = { type: "checkbox", "aria-label": name, "data-means": name, checked, onclick };
  return canAct() && h("label.check", some.length > 0 && h("input", attributes));
}

/** `listed` are the tasks in the list now. */
export function drawSelection(listed) {
  listed.forEach(noteListed);
  const isSettled = ({ target, verb }) =>
    listed.some((task) => task.task_id === target && !task.actions.includes(verb));
  leftAlone = leftAlone.filter((each) => !each.wasOpen || !isSettled(each));
  for (const each of leftAlone) each.wasOpen = !isSettled(each); // else it was refused for that reason
  const clear = () => {
    selected.clear();
    redraw();
  };
  const button = (verb) => {
    const tasks = [...selected.values()].filter((task) => task.actions.includes(verb));
    const label = offer(verb, tasks) + (CONFIRMED.includes(verb) ? "…" : "");
    return (
      tasks.length > 0 &&
      actionButton(label, `selection ${verb}`, () => apply(verb, tasks), verb !== "cancel")
    );
  };
  show(
    "#selection",
    leftAlone.length > 0 && refusals(),
    canAct() &&
      selected.size > 0 && [
        h("b", `${number(selected.size)} selected`),
        h("div.actions", BULK_VERBS.map(button)),
        h("button.quiet.end", { onclick: clear }, "Clear selection"),
      ],
  );
}

function refusals() {
  const dismiss = () => {
    leftAlone = [];
    redraw();
  };
  return h(
    "div.refusals",
    { "data-key": "refusals" },
    h(
      "div.line",
      h("b", `Not ${VERBS[leftAlone[0].verb].done.toLowerCase()}: ${plural(leftAlone.length, "task")}`),
      h("button.quiet.end", { onclick: dismiss }, "Dismiss"),
    ),
    h("div.reasons", leftAlone.map(refusal)),
  );
}

function refusal(detail) {
  const { target, title, code, message } = detail;
  const link = taskLink(target, title);
  const hasChanged = code === "task_changed";
  if (hasChanged)
    link.onclick = (click) => {
      click.preventDefault();
      outcomes.dispatchEvent(new CustomEvent("refused", { detail }));
    };
  const why = hasChanged ? "It changed after you saw it." : sentence(message);
  return h("p.line", { "data-key": target }, link, h("span.muted.cut", { title: why }, why));
}

const offer = (verb, tasks) =>
  `${verb === "cancel" ? "Cancel" : VERBS[verb].label} ${plural(tasks.length, "task")}`;
const nameOf = (task) => task.title || task.task_id;

async function apply(verb, tasks) {
  const seen = (task) => ({ ...task, ...(awaitsDecision(task) && known(task.task_id)) });
  const chosen = tasks.map((task) => ({ ...seen(task), target: task.task_id, verb }));
  if (verb === "approve") await readAll(chosen);
  const isConfirmed = !CONFIRMED.includes(verb) || (await confirmation(verb, chosen));
  if (!isConfirmed && chosen.some((each) => !each.message)) return;
  for (const each of chosen.filter((each) => !each.message)) {
    if (each.page) noteRead(each.page);
    each.message = needsThePage(verb, each);
  }
  const going = chosen.filter((each) => !each.message);
  const named = ({ target, revision, created_at, page }) => ({
    target,
    revision,
    created_at,
    digest: page?.digest,
  });
  const report = ({ done, refused }) => {
    const byId = new Map(refused.map((each) => [each.target, each]));
    for (const each of going)
      byId.has(each.target) ? Object.assign(each, byId.get(each.target)) : announceDone(each);
    leftAlone = chosen.filter((each) => each.message);
    const left = leftAlone.length > 0 ? `. Left ${number(leftAlone.length)} alone.` : "";
    return `${VERBS[verb].done} ${plural(done, "task")}${left}`;
  };
  const doing = `${VERBS[verb].doing} ${plural(going.length, "task")}`;
  const error = await send("batch", { verb, targets: going.map(named), by: givenName() }, doing, report);
  if (!error) for (const task of tasks) selected.delete(task.task_id);
  redraw();
}

/** Give each its `page`, and a `message` if it cannot be approved along with others. */
async function readAll(chosen) {
  toast(`Reading ${plural(chosen.length, "task")}…`, null);
  const read = async (each) => {
    each.page = await load(each.target).catch((error) => void (each.message = error.message));
    if (each.page?.changes) Object.assign(each, { code: "task_changed", message: "it has changed" });
    else if (each.page && !each.page.digest) each.message = "it is too long to show here, so open it";
  };
  for (let at = 0; at < chosen.length; at += AT_ONCE)
    await Promise.all(chosen.slice(at, at + AT_ONCE).map(read));
  toast(null);
}

/** An approval shows all that each task will run. For other verbs, a few names are enough. */
function confirmation(verb, chosen) {
  const [going, left] = [chosen.filter((each) => !each.message), chosen.filter((each) => each.message)];
  const text = going.length > 0 && offer(verb, going);
  if (verb !== "approve") {
    const names = going.slice(0, NAMED).map((task) => h("li.cut", nameOf(task)));
    const rest = going.length > NAMED && h("li", `and ${number(going.length - NAMED)} more`);
    return confirm(`${text}?`, text, h("ul.muted", names, rest));
  }
  const leftOut = (each) =>
    h(
      "section.changes",
      h("b", `Left out: ${nameOf(each)}`),
      sentence(`${each.message}.`),
      each.page && changeList(each.page),
    );
  const whole = ({ page }) =>
    h(
      "div.sections.to-decide",
      h(
        "div",
        h("b.prose", page.description || nameOf(page)),
        h("p.muted.prose", `${page.task_id}, of the type ${page.task_type}: ${page.question}`),
      ),
      content(page),
    );
  return confirm(text ? `${text}?` : "Nothing can be approved", text, left.map(leftOut), going.map(whole));
}

outcomes.addEventListener("done", ({ detail }) => {
  leftAlone = leftAlone.filter((each) => each.target !== detail.target);
});
