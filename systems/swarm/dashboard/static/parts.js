// Small pieces that several panels show.

import { post, state } from "./api.js";
import { $, h } from "./dom.js";
import { ago, date, label, sentence } from "./format.js";

const DONE = {
  approve: "Approved", reject: "Rejected", resume: "Resumed", retry: "Queued again:",
  hold: "Held", cancel: "Cancelled", restore: "Restored",
};

export const taskHref = (id) => `#${new URLSearchParams({ task: id })}`;
export const taskLink = (id, text) =>
  h(text ? "a.cut" : "a.cut.mono", { href: taskHref(id), title: id }, text || id);
export const status = (name) => h("span.status", { tone: name }, label(name));
export const tag = (name) => h("span.tag", { tone: name }, label(name));
export const when = (moment) => h("time.end", moment ? { title: date(moment) } : {}, moment && ago(moment));
export const rows = (items) => h("ul.rows", {}, items);
export const empty = (headline, ...hint) =>
  h("div.empty", {}, h("b", {}, headline), h("p", {}, hint));
export const more = (text, onclick) => h("p.foot", {}, h("button.quiet", { onclick }, text));
export const tab = (isChosen, onclick, ...content) =>
  h("button.quiet", { "aria-pressed": isChosen, onclick }, content);

/** `shares` are pairs of a tone and a part of the whole, from 0 to 1. */
export function bar(shares) {
  const part = ([tone, share]) => share > 0 && h("span", { tone, style: { width: `${100 * share}%` } });
  return h("span.bar", {}, shares.map(part));
}

/** Something that someone said: a post, a note or a reply. */
export const said = (key, heading, moment, ...body) =>
  h("li.said", { "data-key": key }, h("div.line", {}, heading, when(moment)), body);

/** A button for each verb, after the field `note` if there is one. Nothing when read-only. */
export function actions(verbs, target, note = null) {
  if (state.board?.read_only || !verbs.length) return null;
  const button = (verb, place) => {
    const onclick = (event) => {
      // By a double click's second half, another task's button may have moved under the pointer.
      if (event.detail <= 1) act(verb, target, event.target.parentNode.querySelector("input"));
    };
    return h(place ? "button.quiet" : "button", { "data-key": verb, onclick }, label(verb));
  };
  return h("div.actions", {}, note, verbs.map(button));
}

async function act(verb, target, field) {
  try {
    await post("actions", { verb, target, note: field?.value });
    if (field) field.value = "";
    toast(`${DONE[verb]} ${target}`);
  } catch (error) {
    toast(sentence(error.message), 10_000);
  }
  dispatchEvent(new Event("acted"));
}

let hiding;

export function toast(text, milliseconds = 3000) {
  const element = $("#toast");
  element.textContent = text;
  element.hidePopover(); // shown afresh, it lies above an open task
  element.showPopover();
  clearTimeout(hiding);
  hiding = setTimeout(() => element.hidePopover(), milliseconds);
}
