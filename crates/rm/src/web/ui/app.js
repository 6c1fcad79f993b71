// Shows the page that the address names, and the sign-in form whenever the RM asks for it.
import { banner, request } from "./api.js";
import { clusterPage } from "./cluster.js";
import { h } from "./dom.js";
import { jobPage } from "./job.js";
import { logPage } from "./log.js";
import { jobUrl, notice } from "./parts.js";
import { signInPage } from "./sign-in.js";

const main = document.querySelector("main");
const signOut = document.getElementById("sign-out");

/** @returns {Promise<void>} Ends when nothing on the page can change any more. */
async function showPage() {
  const [, , , id, , log] = location.pathname.split("/").map(decodeURIComponent);
  if (!id) return clusterPage(main);
  document.querySelector("nav").append(h("a", { href: jobUrl(id) }, id));
  return log ? logPage(main, id, log) : jobPage(main, id);
}

signOut.hidden = false;
signOut.addEventListener("click", () =>
  request("/api/session", "DELETE").then(() => location.reload(), (error) => banner(error.message)));

showPage().catch((error) => {
  banner("");
  if (error.status === 401) {
    signOut.hidden = true;
    return signInPage(main);
  }
  const back = h("p", {}, h("a", { href: "/cluster" }, "See the cluster's jobs"));
  main.replaceChildren(notice("failed", "This page cannot be shown", h("p", {}, error.message), back));
  if (!error.status) throw error;
});
