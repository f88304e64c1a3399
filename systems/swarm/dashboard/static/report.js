// What a stretch of time has brought, as `swarm report` has it. The address says how long.

import { href, view } from "./address.js";
import { $, h } from "./dom.js";
import { compact, date, money, number, plain, plural, sentence, sum } from "./format.js";
import { absent, details, leftOut, listLink, outdated, rows, tab, tag, taskLink, when } from "./parts.js";
import { Poller } from "./polling.js";
import { show } from "./steady.js";

const SPANS = ["1h", "12h", "24h", "7d"];

/** It reads every failed and held task, so it is made on request and not kept up to date. */
const report = new Poller({
  wanted: () => (view.report ? { since: view.report } : null),
  load: (query, ask) => ask("report", query),
  draw: drawReport,
  isLive: false,
});

export function drawReport() {
  const found = report.answer;
  $("#report").hidden = !view.report;
  $("#open-report").href = href({ report: view.report ?? "12h" });
  show("#report header .count", found && `${date(found.since)} to ${date(found.until)}`);
  show(
    "#report .tabs",
    SPANS.map((span) => tab(span === view.report, { report: span }, span)),
    h("button.quiet", { onclick: () => report.reload() }, "Refresh"),
    tab(false, { report: null }, "Close"),
  );
  show(
    "#report .body",
    outdated(report),
    found ? content(found) : absent(report, "The report cannot be made"),
  );
}

function content(found) {
  const figure = (value, meaning) => h("p", h("span.figure", value), " ", h("span.muted", meaning));
  const part = (heading, items, left) =>
    items.length > 0 && h("section", h("h3", heading), rows(items), leftOut(left, "swarm report --all"));
  const failures = sum(found.failed.map((group) => group.count));
  const holdups = [
    found.standstill,
    ...found.landing_notes,
    ...found.resting.map((rest) => `${rest.agent_id} rests: ${rest.reason}`),
  ];
  return [
    h(
      "div.totals",
      figure(number(found.landed_count), "landed"),
      figure(number(found.waiting_count), "waiting for you"),
      figure(number(found.failed_count), "failed"),
      found.spent.runs > 0 && figure(cost(found.spent), `spent on ${effort(found.spent)}`),
    ),
    rows(holdups.filter(Boolean).map((text) => h("li.prose.error", sentence(plain(text))))),
    part("Landed", found.landed.map(landed), found.landed_count - found.landed.length),
    part("Waiting for you", found.waiting.map(waiting), found.waiting_count - found.waiting.length),
    part("Failed", found.failed.map(failed), found.failed_count - failures),
  ];
}

/** Some programs do not report their cost, and a sum without theirs is not the whole. */
function cost({ runs, unpriced_runs, cost }) {
  if (unpriced_runs === runs) return "an unknown sum";
  return (unpriced_runs ? "at least " : "") + money(cost);
}

const effort = ({ runs, tokens }) => plural(runs, "run") + (tokens ? ` and ${compact(tokens)} tokens` : "");
const spentOn = (spent) => spent.runs > 0 && `${cost(spent)} for ${effort(spent)}`;

function landed({ task_id, title, commit, at, agent_id, files, insertions, deletions, summary, spent }) {
  const size = files !== null && `${plural(files, "file")}, +${number(insertions)} −${number(deletions)}`;
  return h(
    "li",
    h("div.line", taskLink(task_id, title), when(at)),
    details(commit.slice(0, 7), agent_id, size, spentOn(spent)),
    summary && h("p.prose", plain(summary)),
  );
}

const waiting = ({ task_id, title, kind, why, spent }) =>
  h(
    "li",
    h("div.line", tag(kind), taskLink(task_id, title)),
    h("p.prose", plain(why)),
    details(spentOn(spent)),
  );

function failed({ cause, count, task_ids }) {
  const left = count - task_ids.length;
  const others = left > 0 && listLink("a.muted", { status: "FAILED" }, `and ${number(left)} more`);
  const links = task_ids.map((id) => taskLink(id));
  return h("li", h("p.prose", plain(cause)), h("div.line.names", links, others));
}
