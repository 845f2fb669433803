// Logs in, shows the view that the address names, and keeps its parts fresh.
// The server renders and escapes every part; text from the address is only ever set as text.
"use strict";

const PAUSE_MS = 2000;
const TYPING_MS = 150;
const SLOW_MS = 6000;
const PATIENCE_MS = 30000;
const WRONG = "That is not the server's token.";
const ENDED =
  "Your login has ended: the server no longer takes its token, as happens when it restarts " +
  "with a new one. Open the link that it printed, or enter the token.";
// Servers behind one proxy share an origin, and must not share a token.
const KEY = `alphainvest-token ${location.pathname}`;
const ACCEPTED = `${KEY} accepted`;
const view = document.getElementById("view");
const shown = new Map();
let parts = [];
let round = 0;
let timer;
let scrollToRestore = null;

const place = () => new URLSearchParams(location.search);
const token = () => sessionStorage.getItem(KEY);

// The token lives only in open tabs: a cookie would also go to other ports of this host.
const tabs = new BroadcastChannel(KEY);
tabs.onmessage = ({ data }) => {
  if (data.ask && token()) tabs.postMessage({ token: token() });
  if (data.token && !token()) logIn(data.token);
  if (data.leave) logOut("");
};

function logIn(secret) {
  if (!/^[!-~]+$/.test(secret)) return logOut(WRONG);
  sessionStorage.setItem(KEY, secret);
  show("");
}

function logOut(why) {
  sessionStorage.removeItem(KEY);
  show(why);
}

function enter() {
  const linked = location.hash.match(/^#token=(.*)/)?.[1];
  if (linked === undefined) return false;
  history.replaceState(history.state, "", location.pathname + location.search);
  logIn(new URLSearchParams(`token=${linked.replaceAll("+", "%2B")}`).get("token"));
  return true;
}

function report(problem) {
  const notice = document.getElementById("problem");
  if (notice.textContent !== problem) notice.textContent = problem;
  notice.hidden = !problem;
  view.classList.toggle("stale", Boolean(problem && token()));
}

// Parts arrive after the page has loaded, which is too late for the browser to restore the scroll.
function scrollKey() {
  if (!history.state?.visit) history.replaceState({ visit: Math.random() }, "");
  return `alphainvest-scroll ${history.state.visit}`;
}

function show(problem) {
  const here = place();
  const inside = here.get("stream") && ["test", "experiment", "stream"].find((name) => here.get(name));
  const template = document.getElementById(`${token() ? inside || "streams" : "login"}-view`);
  scrollToRestore = Number(sessionStorage.getItem(scrollKey()));
  parts = template.dataset.parts?.split(" ") ?? [];
  shown.clear();
  view.replaceChildren(template.content.cloneNode(true));
  for (const each of view.querySelectorAll("[data-text]")) each.textContent = here.get(each.dataset.text);
  for (const each of view.querySelectorAll("[type=search]")) each.value = here.get("search") ?? "";
  view.querySelector("#up")?.setAttribute("href", `?${new URLSearchParams({ stream: here.get("stream") })}`);
  const names = [here.get("test") ?? here.get("experiment"), here.get("stream"), "alphainvest"];
  document.title = names.filter(Boolean).join(" · ");
  document.getElementById("leave").hidden = !token();
  document.getElementById("pulse").textContent = "";
  report(problem);
  refresh();
}

// What makes a node the same one after a refresh: a row's first cell, an option's value, or an id and a class.
function identity(node) {
  if (node.nodeName === "TR") return `row ${node.cells[0]?.textContent}`;
  if (node.nodeName === "OPTION") return `option ${node.value}`;
  return `${node.nodeName} ${node.id ?? ""} ${node.getAttribute?.("class") ?? ""}`;
}

// Change only what differs, and move nothing, so that focus, selection and typing are kept.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data = fresh.data);
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  let left = [...old.childNodes];
  for (const wanted of [...fresh.childNodes]) {
    const reach = wanted.nodeType === Node.TEXT_NODE ? left.slice(0, 1) : left;
    const found = reach.findIndex((node) => identity(node) === identity(wanted));
    if (found < 0) {
      old.insertBefore(wanted, left[0] ?? null);
      continue;
    }
    for (const gone of left.slice(0, found)) gone.remove();
    patch(left[found], wanted);
    left = left.slice(found + 1);
  }
  for (const gone of left) gone.remove();
}

async function load(part, mine) {
  const response = await fetch(`dashboard/${part}${location.search}`, {
    headers: { Authorization: `Bearer ${token()}` },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (!response.ok) throw await response.json();
  const html = await response.text();
  if (mine !== round || shown.get(part) === html) return;
  sessionStorage.setItem(ACCEPTED, token());
  const fresh = Object.assign(document.createElement("template"), { innerHTML: html });
  for (const each of [...fresh.content.children]) patch(document.getElementById(each.id), each);
  shown.set(part, html);
}

function fail(failure) {
  if (failure?.status === 401) return logOut(sessionStorage.getItem(ACCEPTED) === token() ? ENDED : WRONG);
  if (failure?.status < 500) return report(`This cannot be shown: ${failure.detail}`);
  report(`Not up to date: ${failure?.detail ?? "the server does not answer"}`);
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  if (!token()) return;
  let failed = false;
  const failOnce = (failure) => {
    if (mine === round && !failed) fail(failure);
    failed = true;
  };
  const slow = () => mine === round && !failed && report("Not up to date: the server is slow to answer");
  const waiting = setTimeout(slow, SLOW_MS);
  await Promise.all(parts.map((part) => load(part, mine).catch(failOnce)));
  clearTimeout(waiting);
  if (mine !== round) return;
  if (!failed) {
    report("");
    document.getElementById("pulse").textContent = `Updated ${new Date().toLocaleTimeString()}`;
    if (scrollToRestore) scrollTo(0, scrollToRestore);
    scrollToRestore = null;
  }
  if (!document.hidden) timer = setTimeout(refresh, PAUSE_MS);
}

view.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.id === "login") logIn(event.target.querySelector("input").value.trim());
});
view.addEventListener("input", ({ target }) => {
  if (!target.name || !target.validity.valid) return;
  const here = place();
  if (target.name !== "period") here.delete("after");
  if (target.name === "by") here.delete("team");
  target.value ? here.set(target.name, target.value) : here.delete(target.name);
  history.replaceState(history.state, "", `?${here}`);
  clearTimeout(timer);
  round++;
  timer = setTimeout(refresh, TYPING_MS);
});
view.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-page]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.href);
  const top = document.getElementById("filters") ?? view;
  if (top.getBoundingClientRect().top < 0) top.scrollIntoView();
  sessionStorage.setItem(scrollKey(), scrollY);
  refresh();
});
document.getElementById("leave").addEventListener("click", () => {
  tabs.postMessage({ leave: true });
  logOut("");
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("popstate", () => enter() || show(""));
addEventListener("scroll", () => scrollToRestore || sessionStorage.setItem(scrollKey(), scrollY));
for (const kind of ["wheel", "touchmove", "keydown"]) {
  addEventListener(kind, () => token() && (scrollToRestore = null), { passive: true });
}

history.scrollRestoration = "manual";
if (!enter()) show("");
if (!token()) tabs.postMessage({ ask: true });
