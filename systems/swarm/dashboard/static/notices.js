// Messages at the bottom of the screen, and the question before a drastic action.

import { onNavigate } from "./address.js";
import { $, h } from "./dom.js";
import { show } from "./steady.js";

let hiding;

/** Say what became of an action. It stays for `milliseconds`, or with null until the next. */
export function toast(text, milliseconds = 4000) {
  show("#toast", text);
  clearTimeout(hiding);
  if (milliseconds) hiding = setTimeout(show, milliseconds, "#toast");
}

/** A lasting warning, or null for none. */
export const warn = (text) => show("#problem", text);

/** An open task covers the page and hides it from screen readers, so the messages move into it. */
export const moveNoticesTo = (parent) => parent.append($("#notices"));

/** Resolves to whether the person chose `yes`. Without that, they can only go back. */
export function confirm(question, yes, ...details) {
  const dialog = $("#confirm");
  const choice = (text, value, attributes) =>
    h(value ? "button.primary" : "button", { onclick: () => dialog.close(value), ...attributes }, text);
  show(
    "#confirm",
    h("h2.prose", { id: "question" }, question),
    h("div.details", details),
    h("div.actions", choice("Go back", "", { autofocus: "" }), yes && choice(yes, "yes")),
  );
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

onNavigate(() => $("#confirm").close());
