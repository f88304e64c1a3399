// The progress of each job.

import { view } from "./address.js";
import { state } from "./api.js";
import { h } from "./dom.js";
import { number, sum } from "./format.js";
import { bar, details, empty, jobLink, outdated, pager, rows } from "./parts.js";
import { Poller } from "./polling.js";
import { show } from "./steady.js";

/** The first page comes with every frame. */
const laterPage = new Poller({
  wanted: () => (Number(view.jobs) > 0 ? { skip: view.jobs } : null),
  load: (query, ask) => ask("jobs", query),
  draw: drawJobs,
});
let page = null;

export function drawJobs() {
  page = (laterPage.wanted() ? (laterPage.answer ?? page) : null) ?? state.jobs;
  if (!page) return;
  const { total, jobs } = page;
  show("#jobs .count", total > 0 && number(total));
  show(
    "#jobs .body",
    outdated({ answer: page, error: laterPage.error }),
    total ? rows(jobs.map(job)) : empty("No jobs", "Tasks that share a parent show their progress here."),
    pager("jobs", { ...page, length: jobs.length }),
  );
}

function job({ parent_id, title, counts }) {
  const total = sum(Object.values(counts));
  const inProgress = counts.CLAIMED + counts.IN_PROGRESS;
  const deaths = state.attention?.died.by_job ?? {};
  const died = Math.min(Object.hasOwn(deaths, parent_id) ? deaths[parent_id] : 0, inProgress);
  const parts = Object.entries({
    completed: counts.COMPLETED,
    running: inProgress - died,
    died,
    held: counts.HELD,
    failed: counts.FAILED,
    cancelled: counts.CANCELLED,
  });
  const others = parts
    .slice(1)
    .filter(([, count]) => count)
    .map(([name, count]) => `${number(count)} ${name}`);
  return h(
    "li",
    { "data-key": parent_id },
    h(
      "div.line",
      jobLink(parent_id, title || parent_id),
      h("span.count.end", `${Math.floor((100 * counts.COMPLETED) / total)}%`),
    ),
    bar(parts.map(([tone, count]) => [tone, count / total])),
    details(`${number(counts.COMPLETED)} of ${number(total)}`, ...others),
  );
}
