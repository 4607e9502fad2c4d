// All that the page shows is built here from text nodes, so no text is ever parsed as markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// el("p.quiet", {title}, "text", node) makes an element. The attributes may be left out.
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (value !== undefined) node.setAttribute(name, value);
    }
  }
  node.append(...present(children));
  return node;
}

// show changes only what differs, so that focus and selected text outlast a refresh.
export function show(id, ...children) {
  patchChildren(byId(id), el("div", children));
}

const keyOf = (node) => node.dataset?.key;

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(keyOf));
  for (const node of [...old.children]) {
    if (keyOf(node) && !keys.has(keyOf(node))) node.remove();
  }
  wanted.forEach((node, i) => {
    const current = old.childNodes[i] ?? null;
    if (current?.nodeName === node.nodeName && keyOf(current) === keyOf(node)) patch(current, node);
    else old.insertBefore(node, current);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) {
    old.textContent = fresh.textContent;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  patchChildren(old, fresh);
}

// mark shows a level by shape as well as by colour.
export const mark = (level, ...text) => el(`span.mark.${level}`, text);

export const button = (label, action, attributes = {}) => el("button", { "data-action": action, ...attributes }, label);

export function table(headings, rows) {
  return el("table",
    el("thead", el("tr", headings.map((heading) => el("th", { scope: "col" }, heading)))),
    el("tbody", rows.map((cells) => el("tr", cells.map((cell, i) => el("td", { "data-heading": headings[i] }, cell))))));
}

export const number = (n) => n.toLocaleString("en");

export const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export const andMore = (total, shown) => total > shown && el("p.quiet.more", `and ${number(total - shown)} more`);

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(Math.max(seconds, 0) / size)} ${unit}`;
}

// since takes both times from pacer, whose clock may not be the browser's.
export const since = (time, now) => duration((Date.parse(now) - Date.parse(time)) / 1000);

export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
