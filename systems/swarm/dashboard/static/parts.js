// Small pieces that several panels show.

import { href, noFilters, view } from "./address.js";
import { h } from "./dom.js";
import { ago, date, dotted, label, number, sentence, sum } from "./format.js";
import { show } from "./steady.js";

const TABS = ["", "PENDING", "RUNNING", "HELD", "FAILED", "COMPLETED", "CANCELLED"];

export const taskLink = (id, text) =>
  h(text ? "a.cut.name" : "a.cut.name.mono", { href: href({ task: id }), title: id }, text || id);

export function jobLink(parent, text = parent) {
  const address = href({ ...noFilters, task: null, parent });
  const isOpen = parent === view.parent || null;
  return h("a.cut", { href: address, title: parent, "data-shows": "#job", "aria-current": isOpen }, text);
}

/** A link that takes the person to the list of tasks, with only these filters. */
export const listLink = (selector, filters, text) =>
  h(selector, { href: href({ ...noFilters, ...filters }), "data-shows": "#tasks" }, text);

export const status = (name) => h("span.status", { tone: name }, label(name));
export const tag = (name) => h("span.tag", { tone: name }, label(name));
export const when = (moment) => h("time.end", moment ? { title: date(moment) } : {}, moment && ago(moment));
export const rows = (items) => h("ul.rows", items);
export const empty = (headline, ...hint) => h("div.empty", h("b", headline), h("p", hint));
export const details = (...parts) => h("p.muted", dotted(...parts));

/** For a list that leaves some out. `command` is the one that lists them all. */
export const leftOut = (count, command) =>
  count > 0 && h("p.foot", `${number(count)} more: `, h("code", command));

/** In the place of a poller's answer. */
export const absent = ({ error }, headline) =>
  error ? empty(headline, sentence(error.message)) : empty("Loading…");

/** For an answer that is kept after a failed refresh. */
export const outdated = ({ answer, error }) =>
  answer &&
  error &&
  h("p.foot.error.outdated", { role: "alert" }, `This may be out of date: ${error.message}`);

/** A link to this view with `changes`, drawn as one of a row of tabs. */
export const tab = (isChosen, changes, ...content) =>
  h("a.button.quiet", { href: href(changes), "aria-current": isChosen || null }, content);

/** `counts` by status, with the sums that the tabs "" and RUNNING stand for. */
export const tabCounts = (counts) =>
  counts && { ...counts, "": sum(Object.values(counts)), RUNNING: counts.CLAIMED + counts.IN_PROGRESS };

/** A tab for each status. `changes(name)` says what choosing it does to the address. */
export function statusTabs(chosen, changes, counts) {
  const totals = tabCounts(counts);
  const count = (name) => totals && h("span.count", number(totals[name]));
  return TABS.map((name) => tab(name === (chosen ?? ""), changes(name), label(name || "all"), count(name)));
}

/**
 * A link to another page of a list, which scrolls back to the element `top`. Without `changes` it
 * stays in place, so that it keeps focus.
 */
export const pageLink = (text, changes, top = null) =>
  h(
    "a.button.quiet",
    { "data-key": text, href: href(changes || {}), "data-top": top, "aria-disabled": !changes || null },
    text,
  );

/** Links to the pages around one with `length` of `total` rows. The address has `skip` as `name`. */
export function pager(name, { skip, length, total, page_size }, top) {
  const earlier = skip > 0 && { [name]: Math.max(0, skip - page_size) };
  const later = skip + page_size < total && { [name]: skip + page_size };
  const range = length > 0 && h("span", `${number(skip + 1)}–${number(skip + length)} of ${number(total)}`);
  const links = [pageLink("← Previous", earlier, top), range, pageLink("Next →", later, top)];
  return (earlier || later) && h("p.foot", { "data-key": "pager" }, links);
}

/** A titled part of a task's page. Nothing if it has no body. */
export const section = (title, body, remark) =>
  body &&
  h("section", { "data-key": title }, h("div.line", h("h3", title), remark && h("span.muted", remark)), body);

/** `shares` are pairs of a tone and a part of the whole, from 0 to 1. */
export function bar(shares) {
  const part = ([tone, share]) =>
    share > 0 && h("span", { tone, style: { width: `${100 * Math.min(share, 1)}%` } });
  return h("span.bar", shares.map(part));
}

/** Something that someone said: a post, a note or a reply. */
export const said = (key, heading, moment, ...body) =>
  h("li.said", { "data-key": key }, h("div.line", heading, when(moment)), body);

/** Fill a card with the first `items` of `total`. */
export function showList(id, total, items, command) {
  show(`#${id} .count`, total > 1 && number(total));
  show(`#${id} .body`, rows(items), leftOut(total - items.length, command));
}
