import { byId } from "./dom.js";

const timeout = 10_000;

// The token lasts as long as the page, and is stored nowhere.
let token = "";

async function call(path, options) {
  const response = await fetch(path, { signal: AbortSignal.timeout(timeout), ...options });
  if (!response.ok) throw Object.assign(new Error((await response.text()).trim()), { status: response.status });
  return response.json();
}

export const get = (path, query = {}) => call(`${path}?${new URLSearchParams(query)}`);

// write asks for the token if pacer wants one.
export async function write(method, path, body) {
  for (;;) {
    const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
    try {
      return await call(path, { method, headers, body: JSON.stringify(body) });
    } catch (error) {
      if (error.status !== 401) throw error;
    }
    byId("token-label").textContent = token ? "That token was refused. Try again." : "This needs pacer's admin token.";
    token = (await ask("sign-in")) ? byId("token").value.trim() : "";
    byId("token").value = "";
    if (!token) throw new Error("Nothing was changed.");
  }
}

function ask(id) {
  const dialog = byId(id);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

export function confirm(question, answer) {
  byId("question").textContent = question;
  byId("agree").textContent = answer;
  return ask("confirm");
}
