import { confirm, get, write } from "./api.js";
import { loadApps, showApps, view } from "./apps.js";
import { byId, el, show } from "./dom.js";
import { showStatus, showTimeline, showVerdict } from "./overview.js";
import { deleteRule, editRule, loadRules, saveRule, showRules } from "./rules.js";

const refreshInterval = 2000;
const typingPause = 120;
const noticeTime = 8000;

let latest = 0;
let refreshTimer, noticeTimer;

// refresh drops its answers if a later one has begun, and stops while the page is out of sight.
async function refresh() {
  clearTimeout(refreshTimer);
  if (document.hidden) {
    document.title = "pacer";
    return;
  }
  const turn = ++latest;
  writeLink();
  try {
    const [status, timeline, apps] = await Promise.all([get("api/v1/status", { limit: 50 }), get("api/v1/timeline", { limit: 40 }), loadApps()]);
    if (turn !== latest) return;
    showStatus(status);
    showTimeline(timeline, status);
    showApps(apps);
    showControls(status);
    if (status.bamboo) loadRules().then((rules) => showRules(rules, status.writes !== "off"));
  } catch (error) {
    if (turn !== latest) return;
    byId("content").className = "stale";
    showVerdict({ level: "critical", headline: "pacer does not answer", detail: `Anything below is out of date. Trying again (${error.message}).` });
  }
  refreshAfter(refreshInterval);
}

// The address holds the search and the open app, so that it can be passed on.
function writeLink() {
  const fields = Object.entries({ q: byId("search").value, app: view.open }).filter(([, value]) => value);
  const hash = fields.length ? `#${new URLSearchParams(fields)}` : "";
  if (hash !== location.hash) history.replaceState(null, "", hash || location.pathname);
}

function followLink() {
  const fields = new URLSearchParams(location.hash.slice(1));
  byId("search").value = fields.get("q") ?? "";
  Object.assign(view, { open: fields.get("app") ?? "", offset: 0, taskOffset: 0 });
  refresh();
}

function refreshAfter(delay) {
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(refresh, delay);
}

function showControls({ targets, bamboo, writes }) {
  Object.assign(byId("content"), { hidden: false, className: "" });
  show("target", targets.map(({ name }, i) => el("option", { value: i }, name)));
  byId("target").hidden = targets.length < 2;
  byId("bamboo").hidden = !bamboo;
  byId("resync").hidden = writes === "off";
}

// An action may return something to tell the operator.
const actions = {
  editRule,
  deleteRule,
  saveRule,
  toggle({ id }) {
    Object.assign(view, { open: view.open === id ? "" : id, taskOffset: 0 });
  },
  page({ what, offset }) {
    view[what === "apps" ? "offset" : "taskOffset"] = Number(offset);
  },
  find({ id }) {
    Object.assign(view, { open: id, offset: 0, taskOffset: 0 });
    byId("search").value = id;
    byId("search").focus();
  },
  async resync() {
    await write("POST", "api/v1/resync");
    return "pacer is reading everything again.";
  },
  async release({ held }) {
    if (!(await confirm("Apply the held removals that this page shows, on every HAProxy? Their servers will stop getting traffic.", "Release"))) return "";
    await write("POST", "api/v1/resync", { force: true, heldDigest: held });
    return "The held removals will be applied once Marathon has been read again.";
  },
};

async function perform(action, data) {
  let notice;
  try {
    notice = await actions[action](data);
  } catch (error) {
    notice = error.message;
  }
  if (notice) {
    show("notice", notice);
    clearTimeout(noticeTimer);
    noticeTimer = setTimeout(() => show("notice"), noticeTime);
  }
  refresh();
}

document.addEventListener("click", ({ target }) => {
  const control = target.closest("[data-action]");
  if (control) perform(control.dataset.action, { ...control.dataset });
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !event.target.closest("input:not([type=checkbox]), dialog")) {
    event.preventDefault();
    byId("search").focus();
    byId("search").select();
  }
});
document.addEventListener("visibilitychange", refresh);
document.querySelector("[role=search]").addEventListener("input", () => {
  Object.assign(view, { offset: 0, taskOffset: 0 });
  latest++;
  refreshAfter(typingPause);
});
byId("rule-form").addEventListener("submit", (event) => {
  event.preventDefault();
  perform("saveRule");
});
addEventListener("hashchange", followLink);
followLink();
