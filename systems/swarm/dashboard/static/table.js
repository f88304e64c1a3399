// The table of the job that the list is filtered by: a row for each input.

import { bindSearch, href, view } from "./address.js";
import { download } from "./api.js";
import { $, h } from "./dom.js";
import { dotted, duration, number, plain, plural, sentence } from "./format.js";
import { toast } from "./notices.js";
import { absent, empty, outdated, pager, status, statusTabs } from "./parts.js";
import { Poller } from "./polling.js";
import { show } from "./steady.js";

const query = () => ({ parent: view.parent, status: view.only, q: view.find, sort: view.sort });

/** A sort or a search reads the whole job, which the server does a part at a time. */
const table = new Poller({
  wanted: () => (view.parent ? { ...query(), skip: view.skip } : null),
  async load(wanted, ask, offer) {
    const scan = crypto.randomUUID();
    while (true) {
      const page = await ask("table", { ...wanted, scan });
      if (!page.is_partial) return page;
      offer(page);
    }
  },
  draw: drawTable,
});
let last = {}; // it stays, dimmed, while another page of the same job is loading

export function drawTable() {
  if (table.answer) last = { parent: view.parent, page: table.answer };
  const page = last.parent === view.parent && (table.answer || !table.error) ? last.page : null;
  const hasArguments = page?.columns.some(({ name }) => name.startsWith("arguments."));
  if (page?.rows.length) $("#job").classList.toggle("graph-first", !hasArguments);
  $("#table .body").ariaBusy = table.answer || table.error ? null : "true";
  show(
    "#table .tabs",
    statusTabs(view.only, (only) => ({ only }), !view.find && page?.counts),
  );
  show("#table header > .count", page && extent(page));
  show("#table .body", outdated(table), page?.rows.length ? [grid(page), pages(page)] : nothing(page));
}

const extent = ({ matches, is_partial, share_read, columns_left }) =>
  dotted(
    view.find && plural(matches, "match", "matches"),
    is_partial && `${Math.floor(100 * share_read)}% read…`,
    columns_left > 0 && `the CSV has ${plural(columns_left, "more column")}`,
  );

const nothing = (page) =>
  table.error || !page || page.is_partial
    ? absent(table, "The table cannot be shown")
    : empty("No row matches");

function grid({ columns, rows, counts }) {
  const hasErrors = counts.FAILED > 0 || view.sort?.endsWith("error");
  const headings = [
    ...columns.map(({ name, heading, is_numeric }) => sorter(name, heading, is_numeric)),
    sorter("status", "Status"),
    sorter("seconds", "Time", true),
    hasErrors && sorter("error", "Error"),
  ];
  const row = ({ task_id, place, state, seconds, error }, at) => {
    const link = (text, title, tabindex = -1) =>
      h("a.cut", { href: href({ task: task_id }), title, tabindex }, text);
    const cell = ({ texts, whole, is_numeric }) =>
      h(is_numeric ? "td.number" : "td", link(texts[at], whole[at]));
    return h(
      error ? "tr.failed" : "tr",
      { "data-key": `${task_id} ${place}` },
      columns.map(cell),
      h("td", link(status(state), task_id, 0)),
      h("td.number.muted", seconds !== null && duration(seconds)),
      hasErrors && h("td.error", link(plain(error), plain(error))),
    );
  };
  const parts = [h("thead", h("tr", headings)), h("tbody", rows.map(row))];
  return h("div.grid", { "data-key": "grid" }, h("table", parts));
}

/** A column's heading. Presses go through ascending, descending and the order of posting. */
function sorter(name, heading, isNumeric = false) {
  const order = view.sort === name ? "ascending" : view.sort === `-${name}` ? "descending" : null;
  const sort = { ascending: `-${name}`, descending: null, null: name }[order];
  return h(
    isNumeric ? "th.number" : "th",
    { "data-key": name, scope: "col", "aria-sort": order },
    h("a.cut", { href: href({ sort }), title: `Sort by ${heading}` }, heading),
  );
}

const pages = ({ rows, matches: total, page_size }) =>
  pager("skip", { skip: Number(view.skip ?? 0), length: rows.length, total, page_size }, "#table");

$("#table button").onclick = async () => {
  toast("Preparing the CSV…", null);
  await download("table.csv", query(), `${view.parent}.csv`).then(
    () => toast("The CSV is ready"),
    (error) => toast(`The CSV could not be made. ${sentence(error.message)}`),
  );
};
bindSearch($("#table input"), "find");
