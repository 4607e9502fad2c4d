// The list of apps. pacer filters and pages it, and sends the tasks of the one app that is open.
import { get } from "./api.js";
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
  show("totals", `${plural(list.total, "app")} · ${number(list.served)} of ${plural(list.tasks, "task")} served`);
  const nothing = list.total || byId("search").value ? "No app matches." : "No app is known in this load balancer's group. A search finds the others.";
  show("apps", list.apps.map((app) => row(app, app.id === detail?.id && detail)),
    list.matched === 0 && el("p.quiet.empty", nothing), pager("apps", view.offset, list.matched));
}

function pager(what, offset, total) {
  if (offset === 0 && total <= limit) return null;
  // A button that is really disabled would drop the keyboard's focus.
  const step = (label, to, isPossible) => button(label, "page", { "data-what": what, "data-offset": isPossible ? to : offset, "aria-disabled": !isPossible });
  return el("nav.bar", { "data-key": "pager", "aria-label": `Pages of ${what}` },
    el("span.quiet", `${number(Math.min(offset + 1, total))}–${number(Math.min(offset + limit, total))} of ${number(total)} ${what}`),
    step("Previous", Math.max(offset - limit, 0), offset > 0), step("Next", offset + limit, offset + limit < total));
}

function served({ services, served, tasks }) {
  if (!services) return mark("idle", "not served here");
  if (!tasks) return mark("idle", "no tasks");
  return mark(served === tasks ? "ok" : served ? "warning" : "critical", `${number(served)} of ${number(tasks)}`);
}

function row(app, detail) {
  const routes = app.routes.filter(({ route }) => !route.startsWith("app id "));
  return el("div.app", { "data-key": app.id },
    button([
      el("span.id", app.id),
      el("span.routes.quiet", routes.map(({ route, served }) => el(served ? "span" : "s", route.replace(/^host /, "")))),
      el("span", app.problems > 0 && mark("warning", plural(app.problems, "problem"))),
      served(app),
    ], "toggle", { "data-id": app.id, "aria-expanded": Boolean(detail) }),
    detail && el("div.detail",
      detail.problems.map((p) => el("p", mark("warning", p.code), " ", p.message)),
      !detail.services.length && el("p", "None of its ports is meant for this load balancer. pacer explain says what an app needs."),
      detail.services.map(service),
      pager("tasks", view.taskOffset, Math.max(0, ...detail.services.map((s) => s.taskCount))),
      detail.labels.length > 0 && table(["Label", "Value", "Effect"], detail.labels.map((l) => [el("code", l.key), el("code", l.value), l.effect]))));
}

function service(s) {
  const backend = s.backend && `${s.way} backend${s.backend === s.name ? "" : ` ${s.backend}`}`;
  const traffic = (task) => [task.served ? mark("ok", "served") : mark("warning", "left out"), task.reason && ` ${task.reason}`];
  return el("div.service",
    el("h3", el("code", s.name), " ", el("span.quiet", [s.profile, backend || "no backend"].filter(Boolean).join(" · "))),
    s.wantsDeclared && el("p", "It needs a declared backend, which ", el("code", "pacer explain"), " prints."),
    el("p.routes", s.routes.map((r) => (r.served ? mark("ok", r.route) : mark("warning", `${r.route}: ${r.reason}`)))),
    s.tasks.length > 0 && table(["Task", "Address", "Weight", "Traffic"],
      s.tasks.map((task) => [el("code", task.id), el("code.whole", task.address), task.weight, traffic(task)])));
}
