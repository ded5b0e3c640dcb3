// What the pictures share. Text from a trace enters the page only through `append`, as a text node.
"use strict";

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function")
      node.addEventListener(key, value);
    else
      node.setAttribute(key, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step - 0.5 && unit + 1 < units.length; unit++) value /= step;
  return `${value.toFixed(unit ? (value < 99.95) + (value < 9.995) : 0)} ` +
      `${units[unit]}`;
}

const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]);
const number = (value) => value.toLocaleString("en-US");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((a, b) => a + b, 0);
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

function share(part, whole) {
  const percent = whole ? (100 * part) / whole : 0;
  return percent > 0 && percent < 1 ? "<1%" : `${Math.round(percent)}%`;
}

function duration(ns) {
  const seconds = Math.floor(ns / 1e9);
  const pair = (value) => String(Math.floor(value) % 60).padStart(2, "0");
  if (seconds >= 3600) return `${Math.floor(seconds / 3600)} h ${pair(seconds / 60)} min`;
  if (seconds >= 120) return `${Math.floor(seconds / 60)} min ${pair(seconds)} s`;
  return scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
}

const COLOURS = 8;
const colour = (index) => (index >= 0 && index < COLOURS ? `var(--c${index})` : "var(--other)");
const swatch = (paint) => html("i", {class: "swatch", style: `background: ${paint}`});
const named = (text) => html("span", {class: "name"}, text);
const inMark = (mark) => (mark ? ` in “${mark.name}”${mark.after ? ` after “${mark.after}”` : ""}` : "");
const hint = (text) => html("p", {class: "hint"}, text);

// `entries` are pairs of a colour and a label.
function legend(entries) {
  const items = entries.map(([paint, label]) => html("span", {}, swatch(paint), label));
  return html("div", {class: "legend"}, items);
}

function button(label, click, isPressed = false) {
  return html("button", {click, "aria-pressed": isPressed}, label);
}

function table(headings, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  const body = html("tbody", {}, rows.map((cells) => row("td", cells)));
  return html(
      "div", {class: "scroll"}, html("table", {}, html("thead", {}, row("th", headings)), body));
}

// Adds a card to the page, and returns its width and a function that sets its buttons and content.
function card(id, title) {
  const section = html("section", {id});
  const body = html("div");
  document.querySelector("main").append(section);
  section.append(body);
  return {
    width: body.clientWidth,
    show(buttons, ...content) {
      hideTip();
      section.replaceChildren(
          html("header", {}, html("h2", {}, title), buttons), html("div", {}, ...content));
    },
  };
}

function hideTip() {
  document.getElementById("tip").hidden = true;
}

function showTip(event, lines) {
  const tip = document.getElementById("tip");
  const {clientWidth, clientHeight} = document.documentElement;
  tip.replaceChildren(...lines.filter(Boolean).map((line) => html("div", {}, line)));
  tip.hidden = false;
  tip.style.left = "0";
  const isLow = event.clientY + tip.offsetHeight + 20 > clientHeight;
  tip.style.left = `${clamp(event.clientX + 14, 0, clientWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${event.clientY + (isLow ? -tip.offsetHeight - 10 : 16)}px`;
}

// The attributes that give an element a tip, made when it is needed.
const tipped = (lines) =>
    ({pointermove: (event) => showTip(event, lines()), pointerleave: hideTip});

// Names for a process's sites, and a colour for each of a memory's main holders in every picture.
function palette(process, memory) {
  const sites = new Map(process.sites.map((site) => [site.site, site]));
  const holder = (site) => sites.get(site)?.holder ?? "an unknown caller";
  const main = [...memory.peak.holders.slice(0, COLOURS - 2), ...memory.end.holders];
  const order = [...new Set(main.map(({site}) => holder(site)))];
  return {
    holder,
    frame: (site) => sites.get(site)?.frame ?? "an unknown caller",
    isNative: (site) => sites.get(site)?.is_native,
    colour: (site) => colour(order.indexOf(holder(site))),
  };
}
