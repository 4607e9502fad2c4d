// Bamboo's rules, read and written through Bamboo's own API.
import { confirm, get, write } from "./api.js";
import { andMore, button, byId, el, mark, show, table } from "./dom.js";

const limit = 50;

// Each listing reads every rule from ZooKeeper, so one serves for this long.
const maxAge = 15_000;

let rules = new Map();
let listing;
let listedAt = -Infinity;

// loadRules returns its error, since the rest of the page works without ZooKeeper.
export function loadRules() {
  if (performance.now() - listedAt > maxAge) {
    listedAt = performance.now();
    listing = get("api/services").catch((error) => error);
  }
  return listing;
}

async function change(method, path, body) {
  await write(method, path, body);
  listedAt = -Infinity;
}

export function showRules(loaded, canWrite) {
  byId("rule-form").hidden = !canWrite;
  if (loaded instanceof Error) {
    show("rules", el("p.empty", mark("critical", `The rules cannot be read: ${loaded.message}`)));
    return;
  }
  rules = new Map(Object.entries(loaded ?? {}));
  const search = byId("search").value.trim().toLowerCase();
  const matches = [...rules].filter(([id, rule]) => `${id} ${rule.Acl}`.toLowerCase().includes(search));
  const control = (label, action, id) => button(label, action, { "data-id": id, "aria-label": `${label} the rule of ${id}` });
  const rows = matches.slice(0, limit).map(([id, rule]) => [
    el("code", id), el("code", rule.Acl), canWrite && el("div.choices", control("Edit", "editRule", id), control("Delete", "deleteRule", id)),
  ]);
  show("rules", rows.length ? table(["App", "Rule", ""], rows) : el("p.quiet.empty", search ? "No rule matches the search." : "No rule is stored."),
    andMore(matches.length, limit));
}

export function editRule({ id }) {
  byId("rule-id").value = id;
  byId("rule-acl").value = rules.get(id).Acl;
  byId("rule-acl").focus();
}

export async function saveRule() {
  const id = byId("rule-id").value.trim().replace(/^\/?/, "/");
  // The rule's other settings may be in use by a Bamboo's template.
  await change("POST", "api/services", { id, acl: byId("rule-acl").value.trim(), config: rules.get(id)?.Config });
  byId("rule-form").reset();
  return `The rule of ${id} is saved.`;
}

export async function deleteRule({ id }) {
  if (!(await confirm(`Delete the rule of ${id}? The app will be served at its id as a path.`, "Delete"))) return "";
  await change("DELETE", `api/services/${encodeURIComponent(id)}`);
  return `The rule of ${id} is deleted.`;
}
