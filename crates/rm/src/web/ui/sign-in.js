// The form that trades a token for a session.
import { request } from "./api.js";
import { h } from "./dom.js";

/** @param {HTMLElement} main */
export function signInPage(main) {
  const url = new URL(location.href);
  const problem = h("p", { class: "error", role: "alert", hidden: !url.searchParams.has("link") },
    "That link has been used, or is too old.");
  const token = h("input", { type: "password", autocomplete: "current-password", required: true });
  url.searchParams.delete("link");
  history.replaceState(null, "", url);

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await request("/api/session", "POST", { token: token.value.trim() });
      location.reload();
    } catch (error) {
      problem.textContent = error.status === 401 ? "That is not a valid token of this cluster." : error.message;
      problem.hidden = false;
      token.select();
    }
  }

  document.title = "Sign in · mr";
  main.replaceChildren(h("form", { class: "card sign-in", onsubmit },
    h("h1", {}, "Sign in"),
    h("label", { class: "stack tight" }, "Token", token),
    problem,
    h("button", { class: "primary" }, "Sign in"),
    h("p", { class: "muted" }, "Or run ", h("code", {}, "mr-client ui"), " for a link that signs you in.")));
  token.focus();
}
