// The list of apps. pacer filters and pages it, and sends the tasks of the one app that is open.
import { get } from "./api.js";
import { plot } from "./plot.js";
import { button, byId, el, mark, number, plural, show, table } from "./dom.js";

const limit = 25;

export const view = { offset: 0, open: "", taskOffset: 0 };

export async function loadApps() {
  const query = { target: byId("target").value, q: byId("search").value, limit };
  const [list, detail] = await Promise.all([
    get("api/v1/apps", { ...query, attention: byId("attention").checked, offset: view.offset }),
    view.open && get("api/v1/app", { ...query, id: view.open, offset: view.taskOffset }).catch((error) => {
      if (error.status !== 404) throw error;
    }),
  ]);
  return { list, detail };
}

export function showApps({ list, detail }) {
  show("totals", `${plural(list.total, "app")} · ${number(list.up)} of ${plural(list.tasks, "task")} served`);
  const nothing = list.total || byId("search").value ? "No app matches." : "No app is known in this load balancer's group. A search finds the others.";
  show("apps", list.request && request(list.request), list.apps.map((app) => row(app, app.id === detail?.id && detail)),
    list.matched === 0 && !list.request && el("p.quiet.empty", nothing), pager("apps", view.offset, list.matched));
}

// request says what HAProxy does with the URL in the search.
function request({ status, route, outcome, allow, policies = [], nearMisses = [] }) {
  return el("div.detail", { "data-key": "request" },
    el("p", status && [mark(status < 400 ? "warning" : "critical", String(status)), " "], route && [el("code", route), ": "], outcome),
    allow && el("p", `Only clients in ${allow.slice(0, 8).join(", ")}${allow.length > 8 ? " and more" : ""} get that far.`),
    policies.map((policy) => el("p", "The policy ", el("code", policy.name), ` ${policy.effect}.`)),
    nearMisses.map((miss) => el("p", "Almost matches: ", el("code", miss.app), `, as ${miss.reason}`)));
}

function pager(what, offset, total) {
  if (offset === 0 && total <= limit) return null;
  // A button that is really disabled would drop the keyboard's focus.
  const step = (label, to, isPossible) => button(label, "page", { "data-what": what, "data-offset": isPossible ? to : offset, "aria-disabled": !isPossible });
  return el("nav.bar", { "data-key": "pager", "aria-label": `Pages of ${what}` },
    el("span.quiet", `${number(Math.min(offset + 1, total))}–${number(Math.min(offset + limit, total))} of ${number(total)} ${what}`),
    step("Previous", Math.max(offset - limit, 0), offset > 0), step("Next", offset + limit, offset + limit < total));
}

function served({ services, up, tasks, down }) {
  if (!services) return mark("idle", "not served here");
  if (down) return mark("critical", "down");
  if (!tasks) return mark("idle", "no tasks");
  return mark(up === tasks ? "ok" : up ? "warning" : "critical", `${number(up)} of ${number(tasks)}`);
}

function row(app, detail) {
  const routes = app.routes.filter(({ kind }) => kind !== "app-id");
  return el("div.app", { "data-key": app.id },
    button([
      el("span.id", app.id),
      el("span.routes.quiet", routes.map(({ route, served }) => el(served ? "span" : "s", route.replace(/^host /, "")))),
      el("span", app.problems > 0 && mark("warning", plural(app.problems, "problem"))),
      plot(app.rates),
      served(app),
    ], "toggle", { "data-id": app.id, "aria-expanded": Boolean(detail) }),
    detail && el("div.detail",
      el("p", el("a", { href: `#${new URLSearchParams({ q: app.id, app: app.id })}` }, "Link to this app")),
      detail.problems.map((p) => el("p", mark("warning", p.code), " ", p.message)),
      !detail.services.length && el("p", "None of its ports is meant for this load balancer. pacer explain says what an app needs."),
      detail.services.map(service),
      pager("tasks", view.taskOffset, Math.max(0, ...detail.services.map((s) => s.taskCount))),
      detail.labels.length > 0 && table(["Label", "Value", "Effect"], detail.labels.map((l) => [el("code", l.key), el("code", l.value), [l.effect, l.override && el("p", mark("warning", l.override))]]))));
}

const load = ({ connections, requests, errors }) => `${number(connections)} open, ${plural(requests, "request")}, ${plural(errors, "error")}`;

function traffic({ state: taskState, served, up, reason, server }) {
  if (server?.state === "down") return [mark("critical", "down"), ` HAProxy's health check: ${server.check}`];
  const state = up ? mark("ok", "served") : mark("warning", taskState === "ejected" ? "ejected" : served ? "draining" : "left out");
  return [state, reason && ` ${reason}`, server && el("span.quiet", ` ${load(server)}`)];
}

function service(s) {
  const backend = s.backend && `${s.way} backend${s.backend === s.name ? "" : ` ${s.backend}`}`;
  return el("div.service",
    el("h3", el("code", s.name), " ", el("span.quiet", [s.profile, backend || "no backend"].filter(Boolean).join(" · "))),
    s.traffic && el("p", s.traffic.down && [mark("critical", s.traffic.down), " "], el("span.quiet", load(s.traffic))),
    s.directFrom && el("p", "It takes the requests for ", el("code", s.directFrom), " that have the app's header or cookie."),
    s.wantsDeclared && el("p", "It needs a declared backend. ", el("code", "pacer explain APP --marathon URL"), " prints one."),
    el("p.routes", s.routes.map((r) => (r.served ? mark("ok", r.route) : mark("warning", `${r.route}: ${r.reason}`)))),
    s.tasks.length > 0 && table(["Task", "Address", "Weight", "Traffic"],
      s.tasks.map((task) => [el("code", task.id), el("code.whole", task.address), task.weight, traffic(task)])));
}
