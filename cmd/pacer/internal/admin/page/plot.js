// A small plot of an app's requests in a second, with the errors among them.
import { el } from "./dom.js";

const [width, height, points] = [80, 18, 40];

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const perSecond = (rate) => `${rate.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 2 })}/s`;

export function plot(rates) {
  if (!rates) return el("span.plot");
  const top = Math.max(...rates.map((rate) => rate.requests), 1);
  const x = (i) => (width * (points - rates.length + i)) / (points - 1);
  const line = (kind) => svg("polyline", {
    class: kind, points: rates.map((rate, i) => `${x(i).toFixed(1)},${(height - 1 - ((height - 2) * rate[kind]) / top).toFixed(1)}`).join(" "),
  });
  const { requests, errors } = rates.at(-1);
  const label = `requests ${perSecond(requests)}, errors ${perSecond(errors)}`;
  return el("span.plot.quiet", { title: label },
    svg("svg", { width, height, role: "img", "aria-label": label }, line("requests"), ...(rates.some((rate) => rate.errors) ? [line("errors")] : [])),
    perSecond(requests));
}
