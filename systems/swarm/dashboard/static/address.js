// The view is kept in the address, after the `#`, so that reloading, Back and bookmarks work.

const FILTERS = ["status", "parent", "type", "label", "cause", "q"];
const TABLE = ["only", "find", "sort"];
const TYPING_PAUSE = 200;
const listeners = [];

/**
 * The filters, and `task` (the open one), `pages` (the cursor of each page of tasks turned to),
 * `jobs` (how many are skipped), `span`, `overview` and `report`. A job's table has `only` (a status), `find`,
 * `sort` and `skip`. All values are strings.
 */
export let view = read();
/** How many entries of the history lie between this one and the view behind the open task. */
let depth = history.state?.depth ?? 0;
let isClosing = false;

function read() {
  return Object.fromEntries([...new URLSearchParams(location.hash.slice(1))].filter(([, value]) => value));
}

export const filters = () =>
  Object.fromEntries(FILTERS.filter((name) => view[name]).map((name) => [name, view[name]]));
export const noFilters = Object.fromEntries([...FILTERS, ...TABLE].map((name) => [name, null]));

/** The address of this view with some changes. A change of filter goes back to the first page. */
export function href(changes) {
  const touches = (names) => names.some((name) => name in changes);
  const paging = { ...(touches(FILTERS) && { pages: null }), ...(touches(TABLE) && { skip: null }) };
  const fields = Object.entries({ ...view, ...paging, ...changes });
  // A link to a bare "#" would scroll to the top.
  return `#${String(new URLSearchParams(fields.filter(([, value]) => value))) || "all"}`;
}

export function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", href(changes));
  announce();
}

/** Leave a task's page by going back to where it was opened, so that Back does not reopen it. */
export function closeTask() {
  if (isClosing) return;
  isClosing = depth > 0;
  if (isClosing) history.go(-depth);
  else go({ task: null }, { replace: true });
}

/** Keep a search field and the address's parameter `name` alike. */
export function bindSearch(field, name) {
  let typing = null;
  let isRefining = false; // one entry in the history is enough for all that is typed in one go
  const apply = (isStillTyping = false) => {
    clearTimeout(typing);
    if (field.value !== (view[name] ?? "")) go({ [name]: field.value }, { replace: isRefining });
    isRefining = isStillTyping;
  };
  field.value = view[name] ?? "";
  field.onblur = field.onfocus = () => apply();
  field.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(apply, TYPING_PAUSE, true);
  };
  onNavigate((before) => {
    if (view[name] !== before[name]) field.value = view[name] ?? "";
    isRefining = false;
  });
}

/** `listener` is given the view as it was before. */
export const onNavigate = (listener) => listeners.push(listener);

function announce() {
  const [before, behind] = [view, href({ task: null })];
  view = read();
  const isOnTop = view.task && href({ task: null }) === behind && (depth > 0 || !before.task);
  [depth, isClosing] = [history.state?.depth ?? (isOnTop ? depth + 1 : 0), false];
  history.replaceState({ depth }, "");
  for (const listener of listeners) listener(before);
}

history.replaceState({ depth }, "");
addEventListener("hashchange", announce);
