// The verdict, the parts that it rests on, what is wrong, and what has happened.
import { andMore, button, clock, el, mark, number, plural, show, since, table } from "./dom.js";

export function showVerdict({ level, headline, detail }) {
  document.title = `${headline} · pacer`;
  show("verdict", el(`div.${level}`, el("h1", mark(level, headline)), el("p", detail)));
}

export function showStatus(status) {
  showVerdict(status.verdict);
  show("about", `${status.host} · apps ${status.selection} · as of ${clock(status.now)} · up ${since(status.startedAt, status.now)} · ${status.version}`);
  show("parts", marathon(status), zooKeeper(status), status.targets.map((target) => haproxy(target, status)));
  show("trouble", status.targets.map((target) => [down(target), ejections(target), failures(target), held(target, status)]), problems(status), overrides(status));
  show("certificates", status.targets.map((target) => certificates(target, status)));
}

function part(title, state, facts) {
  return el("section", el("div.bar", el("h2", title), state),
    el("dl", facts.filter(([, value]) => value).map(([name, value]) => [el("dt", name), el("dd", value)])));
}

const ago = (time, now) => (time ? `${since(time, now)} ago` : "never");

function marathonState(m) {
  if (m.error) return mark("critical", "unreadable");
  if (!m.lastSuccess) return mark("idle", "not read yet");
  if (m.leaderError) return mark("warning", "no answer");
  return m.streamLost ? mark("warning", "no events") : mark("ok", "in contact");
}

function marathon({ marathon: m, now }) {
  return part("Marathon", marathonState(m), [
    ["Error", m.error || m.leaderError],
    ["Events", m.streaming ? "streaming" : ["polling", m.streamError && !m.error && `: ${m.streamError}`]],
    ["Last full read", ago(m.lastSuccess, now)],
  ]);
}

const servingStates = ["leader", "follower", "observer", "standalone"];

function zooKeeper({ zookeeper: zk, doubt }) {
  if (!zk) return part("ZooKeeper", mark("idle", "not watched"), [["Members", "not known without --zk"]]);
  const state = { yes: mark("ok", "quorum"), no: mark("critical", "no quorum") }[zk.quorum] ?? mark("warning", "quorum unknown");
  const members = zk.members.map((m) => [m.host, servingStates.includes(m.state) ? m.state : el("span", { title: m.detail }, mark("warning", m.state))]);
  return part("ZooKeeper", state, [...members, ["Removals held", doubt], ["Overrides", zk.drainError]]);
}

function haproxyState(target) {
  if (target.error) return mark("critical", "unreadable");
  if (target.downCount) return mark("critical", `${plural(target.downCount, "service")} down`);
  if (target.failedCount) return mark("critical", `${number(target.failedCount)} failing`);
  if (!target.filled) return mark("idle", "not filled yet");
  if (target.ejectionCount) return mark("warning", `${number(target.ejectionCount)} ejected`);
  if (target.heldCount) return mark("warning", `${number(target.heldCount)} held`);
  if (target.folder?.pendingReload) return mark("warning", "needs a reload");
  return target.folder?.error ? mark("warning", "not saved") : mark("ok", "in step");
}

function backends(layout) {
  if (!layout) return "declared only, without pacer's maps";
  const fullest = Object.entries(layout.spares).sort(([, a], [, b]) => a.free / a.total - b.free / b.total || b.total - a.total)[0];
  return fullest ? `${fullest[1].free} of ${fullest[1].total} spares free (${fullest[0]})` : "made as needed";
}

function haproxy(target, { now }) {
  const { layout, folder } = target;
  return part(`HAProxy ${target.version.split("-")[0]}`, haproxyState(target), [
    ["Address", target.name.replace("unix://", "")],
    ["Error", target.error],
    ["Statistics", target.trafficError],
    ["Last compared", ago(target.lastSuccess, now)],
    ["Backends", target.filled && backends(layout)],
    ["Service ports", layout?.firstServicePort > 0 && `${layout.firstServicePort}–${layout.lastServicePort}`],
    ["Warm folder", folder?.error || folder?.dir],
    ["Awaits a reload", folder?.pendingReload?.join(", ")],
    ["Draining", target.drainingCount > 0 && plural(target.drainingCount, "operation")],
  ]);
}

const subject = (op) => op.address ?? op.route ?? op.certificate ?? op.backend ?? "";

function list(key, title, extra, headings, rows, total) {
  return total > 0 && el("section", { "data-key": key }, el("div.bar", el("h2", title), extra),
    el("div.scroll", { tabindex: 0, role: "group", "aria-label": title }, table(headings, rows), andMore(total, rows.length)));
}

const operationRow = (op) => [op.op, el("code", op.service), el("code", subject(op)), op.error ?? op.reason];

const appLink = (id) => button(id, "find", { class: "link", "data-id": id });

function down(target) {
  return list(`down ${target.name}`, `Down on ${target.name}`, null, ["App", "Service", "Why"],
    target.down.map((s) => [appLink(s.app), el("code", s.service), s.down]), target.downCount);
}

const moment = (time) => new Date(time).toLocaleString("en-GB");
const failed = ({ errors, requests }) => `${number(errors)} of ${number(requests)}`;

function ejections(target) {
  const row = (e) => [appLink(e.app), e.task ? el("code", e.task) : "the whole canary", failed(e.own), failed(e.others),
    e.until ? moment(e.until) : "its definition changes, or pacer label sets its share"];
  return list(`ejected ${target.name}`, `Ejected on ${target.name}`, null, ["App", "Task", "It failed", "The others failed", "Until"],
    target.ejections.map(row), target.ejectionCount);
}

function overrides(status) {
  const subject = (o) => o.target + (o.label ? ` ${o.label}` : "") + (o.value === undefined ? "" : `=${o.value}`);
  const row = (o) => [o.keepSessions ? "drain, keeping sessions" : o.kind, el("code", subject(o)), o.until ? moment(o.until) : "it is lifted", o.reason];
  return list("overrides", "Overrides", null, ["Kind", "Of", "Until", "Reason"], status.overrides.map(row), status.overrideCount);
}

function failures(target) {
  return list(`failing ${target.name}`, `Failing on ${target.name}`, null, ["Operation", "Service", "Subject", "Error"],
    target.unfinished.filter((op) => op.error).map(operationRow), target.failedCount);
}

function held(target, status) {
  const left = Date.parse(target.heldUntil) - Date.parse(status.now);
  const until = !target.heldUntil ? "until the reason ends" : left > 0 ? `applied in ${since(status.now, target.heldUntil)}, if Marathon says the same` : "applied after the next read of Marathon";
  const release = status.writes !== "off" && button("Release…", "release", { class: "danger", "data-held": status.heldDigest });
  return list(`held ${target.name}`, `Held on ${target.name}`, [el("span.quiet", until), release], ["Operation", "Service", "Subject", "Reason"],
    target.held.map(operationRow), target.heldCount);
}

function problems(status) {
  const row = (p) => [p.app && appLink(p.app), mark("warning", p.code), p.message];
  return list("problems", "Problems", null, ["App", "Code", "What to do"], status.problems.map(row), status.problemCount);
}

const namesShown = 4;

function expiry({ notAfter, renewBy, state }, now) {
  const [date, left] = [notAfter.slice(0, 10), Date.parse(notAfter) - Date.parse(now)];
  if (state === "replaced") return el("span.quiet", date);
  if (left < 0) return mark("critical", `${date}, expired`);
  return Date.parse(now) > Date.parse(renewBy) ? mark("warning", `${date}, in ${since(now, notAfter)}`) : date;
}

function certificates(target, { targets, now }) {
  const levels = { served: "ok", refused: "critical" };
  const row = (c) => [
    [el("code", c.file), el("p.quiet", c.keyType, c.default && ", default")],
    el("span", { title: c.names.join(", ") }, c.names.slice(0, namesShown).join(", "), c.names.length > namesShown && ` and ${c.names.length - namesShown} more`),
    expiry(c, now),
    [mark(levels[c.state] ?? "idle", c.state), c.reason && el("p.quiet", c.reason)],
  ];
  return list(`certificates ${target.name}`, targets.length > 1 ? `Certificates on ${target.name}` : "Certificates", null,
    ["File", "Names", "Expires", "State"], target.certificates.map(row), target.certificateCount);
}

const operationsShown = 4;

function operation(op) {
  const sign = /^(add|enable)/.test(op.op) ? "gain" : /^(remove|disable)/.test(op.op) ? "loss" : "change";
  return el("p", { title: op.reason }, el(`span.op.${sign}`, op.op), " ", el("code", op.service), " ", el("code.quiet", subject(op)),
    op.op === "set-weight" && ` to ${op.weight}`, op.draining && " (draining)", op.error && [" ", mark("critical", op.error)]);
}

export function showTimeline(entries, status) {
  const items = entries.map((entry) => {
    const notes = [
      `${since(entry.at, status.now)} ago`,
      entry.drift > 0 && "undid an outside change",
      entry.latencySeconds && `applied in ${number(Math.ceil(entry.latencySeconds * 1000))} ms`,
      status.targets.length > 1 && entry.target,
    ];
    return el(entry.failed ? "li.critical" : "li", { "data-key": entry.at + entry.target },
      el("p", el("time", { datetime: entry.at }, clock(entry.at)), " ", el("span.quiet", notes.filter(Boolean).join(" · "))),
      entry.operations.slice(0, operationsShown).map(operation), andMore(entry.count, operationsShown));
  });
  show("timeline", items.length ? items : el("li.quiet", "Nothing has changed since pacer started."));
}
