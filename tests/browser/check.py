"""Uses the web UI of the empty cluster at MR_RM as a person would, from a new folder."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urljoin

from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, expect, sync_playwright

PATIENCE_SECONDS = 120
HTML = "<img src=x onerror=alert(1)><b>bold</b>"
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


def client(*words: str, succeeds: bool = True) -> str:
    done = subprocess.run(["mr-client", *words], capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert (done.returncode == 0) == succeeds, f"{words}: {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout.strip()


def submit(folder: str, mapper: str, *flags: str) -> str:
    """Starts a job of two maps, named after its folder unless the flags name it."""
    inputs = Path(folder, "in")
    inputs.mkdir(parents=True)
    for name in "ab":
        (inputs / name).write_text(f"{name}\n")
    name = [] if "--name" in flags else ["--name", folder]
    paths = ["-i", str(inputs), "-o", f"{folder}/out"]
    return client("submit", "--detach", "--mapper", mapper, "--reducer", "cat", *paths, *name, *flags)


def gate(name: str) -> str:
    """A command that waits until the test makes this file."""
    return f"until [ -e '{Path(name).resolve()}' ]; do sleep 0.05; done"


def link(*job: str) -> str:
    return re.findall(r"http://\S+", client("ui", *job))[0]


def section(page: Page, title: str) -> Locator:
    return page.get_by_role("region", name=title, exact=True)


def tasks(page: Page, kind: str, state: str) -> Locator:
    return section(page, kind).locator(f".{state} dd")


def job_state(page: Page) -> Locator:
    return page.locator("main > div > header").get_by_role("status")


def tab_to(page: Page, target: Locator) -> None:
    expect(target).to_be_visible()
    for _ in range(50):
        if target.evaluate("element => element.matches(':focus-visible')"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {target}")


def walk_timeline(page: Page) -> set[str]:
    """What the timeline says of each attempt of a small job, as the arrow keys visit them."""
    page.get_by_role("application").focus()
    said = set()
    for key in ["Up"] * 4 + (["Left"] * 3 + ["Right"] * 3 + ["Down"]) * 4:
        page.keyboard.press(f"Arrow{key}")
        said.add(section(page, "Timeline").locator("[aria-live]").inner_text())
    return said


def the_form_takes_only_the_token(page: Page) -> None:
    page.goto(urljoin(link(), "/cluster"))
    expect(page.get_by_text("mr-client ui")).to_be_visible()
    page.get_by_label("Token").fill("not the token of this cluster")
    page.keyboard.press("Enter")
    expect(page.get_by_text("not a valid token")).to_be_visible()
    page.get_by_label("Token").fill(os.environ["MR_TOKEN"])
    page.keyboard.press("Enter")
    expect(section(page, "Nodes").get_by_text("healthy")).to_have_count(2)
    expect(section(page, "Jobs")).to_contain_text(f"mr-client submit --rm {os.environ['MR_RM']} ")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def a_link_signs_in_once(page: Page) -> None:
    address = link()
    page.goto(address)
    expect(section(page, "Nodes")).to_be_visible()
    page.context.clear_cookies()
    page.goto(address)
    expect(page.get_by_text("That link has been used")).to_be_visible()
    expect(page.get_by_label("Token")).to_be_visible()


def a_job_advances_without_a_reload(page: Page) -> None:
    page.goto(link())
    expect(section(page, "Jobs")).to_be_visible()
    submit("advancing", f"{gate('advance')}; cat")
    page.get_by_role("link", name="advancing").click()
    expect(tasks(page, "Maps", "assigned")).to_have_text("2")
    expect(tasks(page, "Reduces", "pending")).to_have_text("1")
    expect(section(page, "Mode").get_by_role("listitem")).to_have_count(7)
    # A selection would survive neither a reload nor a careless update.
    page.get_by_role("heading", name="advancing").select_text()
    Path("advance").touch()
    expect(job_state(page)).to_have_text("succeeded")
    expect(tasks(page, "Maps", "completed")).to_have_text("2")
    expect(tasks(page, "Reduces", "completed")).to_have_text("1")
    assert page.evaluate("getSelection().toString()") == "advancing"
    succeeded = [text.split()[0].lower() for text in walk_timeline(page) if ": succeeded" in text]
    assert succeeded.count("map") == 2 and succeeded.count("reduce") == 1, succeeded


def a_failed_job_opens_on_its_stderr(page: Page) -> None:
    # The sum keeps the expected text out of the command, which the page shows too.
    job = submit("failing", "echo broke at $((40 + 2)) >&2; exit 3", "-D", "mapreduce.map.maxattempts=2")
    client("wait", job, succeeds=False)
    page.goto(link(job))
    expect(section(page, "Why it failed").locator("pre")).to_contain_text("broke at 42")
    expect(section(page, "Why it failed")).to_be_in_viewport()
    page.get_by_role("link", name="Whole log").click()
    expect(section(page, "Log")).to_contain_text("broke at 42")
    page.go_back()
    section(page, "Logs").locator("a[href*=attempt_]").first.click()
    expect(section(page, "Log")).to_contain_text("broke at 42")


def a_log_is_followed_from_its_tail(page: Page) -> None:
    steps = ["seq 100000", gate("second"), "echo second", gate("third"), "seq 200000 500000", gate("end")]
    job = submit("talking", f"({'; '.join(steps)}) >&2; cat")
    page.goto(link(job))
    expect(tasks(page, "Maps", "assigned")).to_have_text("2")
    page.goto(urljoin(page.url, f"/cluster/app/{job}/logs/{job.replace('job', 'attempt')}_m_000000_0"))
    log = section(page, "Log")
    expect(log).to_contain_text("99999 100000")
    page.reload()
    expect(log).to_contain_text("99999 100000")
    expect(page.get_by_text("are left out")).to_be_visible()

    log.evaluate("log => log.scrollTop = 100")
    Path("second").touch()
    expect(log).to_contain_text("100000 second")
    assert log.evaluate("log => log.scrollTop") == 100

    log.evaluate("log => log.scrollTop = log.scrollHeight")
    Path("third").touch()
    expect(log).to_contain_text("499999 500000")
    assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 2
    assert len(log.text_content() or "") <= 2**20
    Path("end").touch()
    expect(page.get_by_text("The job succeeded")).to_be_visible()


def the_keyboard_kills_a_job(page: Page) -> None:
    job = submit("doomed", gate("never"))
    page.goto(link(job))
    tab_to(page, page.get_by_role("button", name="Kill job"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Keep running")).to_be_focused()
    page.keyboard.press("Enter")
    expect(tasks(page, "Maps", "assigned")).to_have_text("2")
    assert json.loads(client("status", job, "--json"))["state"] == "running"
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_role("dialog").get_by_role("button", name="Kill"))
    page.keyboard.press("Enter")
    expect(job_state(page)).to_have_text("killed")
    assert json.loads(client("status", job, "--json"))["state"] == "killed"


def html_stays_text_and_secrets_stay_hidden(page: Page) -> None:
    def shows_as_text(place: Locator, text: str) -> None:
        expect(place).to_contain_text(text)
        expect(page.locator("main img, main b:text('bold')")).to_have_count(0)

    mapper = f"echo 'reporter:counter:group {HTML},name {HTML},1' >&2; echo 'said {HTML}' >&2; cat"
    job = submit("html", mapper, "--name", HTML, "-D", f"my.note={HTML}", "-D", "my.db.password=hunter2")
    client("wait", job)
    page.goto(link())
    shows_as_text(section(page, "Jobs"), HTML)
    page.get_by_role("link", name=HTML).click()
    shows_as_text(page.get_by_role("heading", level=1), HTML)
    shows_as_text(section(page, "Counters"), f"group {HTML}name {HTML}2")
    shows_as_text(page.get_by_role("row", name="my.note"), HTML)
    expect(page.get_by_role("row", name="my.db.password")).to_contain_text("hidden")
    settings = page.request.get(urljoin(page.url, f"/api/jobs/{job}/settings")).text()
    assert "my.db.password" in settings and "hunter2" not in settings + page.content()
    page.goto(urljoin(page.url, f"/cluster/app/{job}/logs/{job.replace('job', 'attempt')}_m_000000_0"))
    shows_as_text(section(page, "Log"), f"said {HTML}")


def the_address_keeps_the_filter_and_the_page(page: Page) -> None:
    for number in range(26):
        client("kill", client("submit", "--detach", "--name", f"many-{number}", "sleep", "--maps", "1"))
    page.goto(link())
    names = section(page, "Jobs").get_by_role("link")
    page.get_by_label("Filter jobs").press_sequentially("many-")
    expect(section(page, "Jobs")).to_contain_text("1–25 of 26")
    page.get_by_role("button", name="Older").click()
    expect(names).to_have_text(["many-0"])
    page.reload()
    expect(names).to_have_text(["many-0"])
    page.get_by_label("State").select_option("failed")
    expect(section(page, "Jobs")).to_contain_text("No job matches")


def the_tasks_sort_by_a_column_and_name_their_inputs(page: Page) -> None:
    job = submit("sorting", "read -r line; [ $line = a ] || seq 3000000 | sort >/dev/null; echo $line")
    client("wait", job)
    page.goto(link(job))
    expect(section(page, "Timeline")).to_contain_text("in maps")
    first = section(page, "Tasks").locator("tbody tr").first
    section(page, "Tasks").get_by_role("button", name="CPU").click()
    expect(first).to_contain_text("sorting/in/b")
    for expected in "reduce 0", "map 0":
        section(page, "Tasks").get_by_role("button", name="Task").click()
        expect(first).to_contain_text(expected)


def a_user_sees_that_anothers_job_runs_and_is_signed_out_when_revoked(page: Page) -> None:
    job = submit("private", f"echo hush-hush >&2; {gate('never')}")
    page.goto(urljoin(link(), "/cluster"))
    page.get_by_label("Token").fill(client("token", "create", "ben"))
    page.keyboard.press("Enter")
    expect(page.get_by_text("signed in as ben")).to_be_visible()
    titles = page.get_by_role("region").get_by_role("heading").all_inner_texts()
    assert titles == ["Nodes", "Queues", "Jobs"], titles
    page.get_by_role("link", name="private").click()
    expect(section(page, "Another user's job")).to_be_visible()
    expect(tasks(page, "Maps", "assigned")).to_have_text("2")
    expect(page.get_by_role("button", name="Kill job")).to_have_count(0)
    assert "hush-hush" not in page.content()
    page.goto(urljoin(page.url, f"/cluster/app/{job}/logs/{job.replace('job', 'attempt')}_m_000000_0"))
    expect(page.get_by_text("only its owner and admins")).to_be_visible()
    page.goto(urljoin(page.url, "/cluster"))
    expect(section(page, "Nodes")).to_be_visible()
    client("token", "revoke", "ben")
    expect(page.get_by_label("Token")).to_be_visible()
    client("kill", job)


def a_lost_rm_shows_a_banner_until_it_is_back(page: Page) -> None:
    page.goto(link())
    expect(section(page, "Nodes")).to_be_visible()
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    client("wait", submit("meanwhile", "cat"))
    page.context.set_offline(False)
    expect(page.get_by_role("link", name="meanwhile")).to_be_visible()
    expect(page.locator("#banner")).to_be_empty()


# Each check, and the error that it makes Chromium log on purpose. The first needs the cluster still empty.
CHECKS = {
    the_form_takes_only_the_token: "status of 401",
    a_link_signs_in_once: "status of 401",
    a_job_advances_without_a_reload: None,
    a_failed_job_opens_on_its_stderr: None,
    a_log_is_followed_from_its_tail: None,
    the_keyboard_kills_a_job: None,
    html_stays_text_and_secrets_stay_hidden: None,
    the_address_keeps_the_filter_and_the_page: None,
    the_tasks_sort_by_a_column_and_name_their_inputs: None,
    a_user_sees_that_anothers_job_runs_and_is_signed_out_when_revoked: "status of 40",
    a_lost_rm_shows_a_banner_until_it_is_back: "ERR_INTERNET_DISCONNECTED",
}


def run(browser: Browser, check: Callable[[Page], None], provoked: str | None) -> None:
    """Runs a check signed out. It also fails on a console error, as from the CSP, or a request elsewhere."""
    origin = urljoin(link(), "/")
    problems: list[str] = []
    requests: list[str] = []

    def note(message: ConsoleMessage) -> None:
        if message.type == "error" and not (provoked and provoked in message.text):
            problems.append(message.text)

    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        context.on("console", note)
        context.on("weberror", lambda error: problems.append(str(error.error)))
        context.on("request", lambda request: requests.append(request.url))
        try:
            check(context.new_page())
        finally:
            assert not problems, problems
    assert requests and all(url.startswith(origin) for url in requests), requests
    print("ok", check.__name__, flush=True)


def main() -> None:
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        for check, provoked in CHECKS.items():
            run(browser, check, provoked)


if __name__ == "__main__":
    main()
