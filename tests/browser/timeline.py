"""Checks the timeline's decisions and controls in Chromium, on made-up events and with no cluster."""

# ruff: noqa: ANN001, ANN002, ANN003, ANN201, ANN206
import threading
import unittest
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

UI = Path(__file__).resolve().parents[2] / "crates/rm/src/web/ui"
JOB = "job_7_0001"
FOLD = """async ([job, events]) => {
  const { Model } = await import("/timeline-model.js");
  const model = new Model(job);
  for (const event of events) model.add([event]);
  const lane = ({ node, lane }) => model.nodes.get(node).indexOf(lane);
  return {
    attempts: Object.fromEntries(model.attempts.map((a) => [a.label, { ...a, lane: lane(a) }])),
    counts: model.counts,
    markers: [model.slowStart, model.lastMapEnd],
  };
}"""
SHOW = """async ([job, events, now_ms, details]) => {
  const { createTimeline } = await import("/timeline.js");
  window.timeline = createTimeline(job);
  document.body.replaceChildren(timeline.element);
  timeline.add(events);
  timeline.update({ now_ms, finished_ms: null }, details);
}"""


def of_job(time, event, **more):
    return [{"time_ms": time, "kind": "job", "event": event, "reason": "", **more}]


def of_task(time, name, **more):
    """`name` is like m3, or m3.1 for attempt 1."""
    task, _, attempt = name[1:].partition(".")
    kind = {"m": "map", "r": "reduce"}[name[0]]
    return [{"time_ms": time, "kind": kind, "task": int(task), "attempt": int(attempt or 0), **more}]


def run(name, start, end=None, outcome="succeeded", node="a:1", records=0, reason=""):
    events = of_task(start, name, state="assigned", node=node)
    if end is not None:
        events += of_task(end, name, milestone=outcome, records=records, reason=reason)
        events += of_task(end, name, state="completed") if outcome == "succeeded" else []
    return events


def in_order(parts):
    return sorted((event for part in parts for event in part), key=lambda event: event["time_ms"])


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Timeline(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        server = cls.enterClassContext(ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=UI)))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cls.addClassCleanup(server.shutdown)
        browser = cls.enterClassContext(sync_playwright()).chromium.launch(
            executable_path="/usr/bin/chromium",
            args=[
                "--disable-background-networking",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            ],
        )
        cls.page = browser.new_page(base_url=f"http://127.0.0.1:{server.server_port}")
        cls.page.route(
            "**/blank", lambda route: route.fulfill(content_type="text/html", body="<!doctype html>")
        )

    def setUp(self):
        self.page.goto("/blank")

    def fold(self, *parts):
        return self.page.evaluate(FOLD, [JOB, in_order(parts)])

    def show(self, *parts, now, **told):
        details = {"phases": [], "findings": [], "unlisted_findings": {}, "stragglers": [], **told}
        self.page.add_style_tag(url="/timeline.css")
        self.page.evaluate(SHOW, [JOB, in_order(parts), now, details])

    def each(self, model, field):
        return [attempt.get(field) for attempt in model["attempts"].values()]

    def test_outcomes(self):
        model = self.fold(
            run("m0", 0, 10, "failed"),
            run("m1", 1, 10),
            run("r0", 2, 10, "preempted"),
            run("m2", 3, 10, "killed"),
            run("m0.1", 11, 20),
            run("m2.1", 12),
            of_task(30, "m1", milestone="killed"),
        )
        self.assertEqual(
            self.each(model, "outcome"), ["failed", "lost", "preempted", "killed", "succeeded", "running"]
        )
        self.assertEqual(self.each(model, "end"), [10, 10, 10, 10, 20, None])
        self.assertEqual(model["attempts"]["map 0, attempt 1"]["name"], "attempt_7_0001_m_000000_1")

    def test_only_a_twin_of_a_running_attempt_is_speculative(self):
        model = self.fold(run("m0", 0, 5, "failed"), run("m0.1", 5, 20, "killed"), run("m0.2", 10, 20))
        self.assertEqual(self.each(model, "isSpeculative"), [False, False, True])

    def test_a_task_whose_twin_waits_counts_once_as_running(self):
        model = self.fold(run("m0", 0), of_task(5, "m0.1", state="scheduled"))
        self.assertEqual(
            model["counts"]["map"], {"pending": 0, "scheduled": 0, "assigned": 1, "completed": 0}
        )

    def test_attempts_die_with_their_am_and_with_the_job(self):
        before = [
            of_job(0, "started", node="a:1", container="c1"),
            run("m0", 1, 5),
            run("m1", 2),
            of_job(10, "waiting"),
        ]
        counts = self.fold(*before)["counts"]["map"]
        self.assertEqual(counts, {"pending": 1, "scheduled": 0, "assigned": 0, "completed": 1})
        after = [of_job(20, "started", node="b:1", container="c2"), run("m1.1000", 21), of_job(30, "failed")]
        model = self.fold(*before, *after)
        self.assertEqual(self.each(model, "outcome"), ["failed", "succeeded", "killed", "ended", "killed"])
        self.assertEqual(self.each(model, "end"), [10, 5, 10, 30, 30])
        self.assertEqual(self.each(model, "isSpeculative")[-1], False)

    def test_each_node_reuses_its_first_free_lane(self):
        model = self.fold(
            run("m0", 0, 10), run("m1", 1, 30), run("m2", 2, 9, node="b:1"), run("m3", 10, 40), run("m4", 20)
        )
        self.assertEqual(self.each(model, "lane"), [0, 1, 0, 0, 2])

    def test_markers_and_the_end_of_a_shuffle(self):
        model = self.fold(
            run("m0", 0, 100),
            of_task(0, "r0", state="pending"),
            of_task(20, "r0", state="scheduled"),
            of_task(25, "r1", state="scheduled"),
            run("r0", 30, 200),
            of_task(150, "r0", milestone="shuffled"),
            run("r1", 40, 110),
            run("r2", 120, 130),
        )
        self.assertEqual(model["markers"], [20, 100])
        self.assertEqual(self.each(model, "shuffled"), [None, 150, 100, 120])

    def test_keys_move_zoom_and_open_a_log(self):
        self.show(run("m0", 0, 400), run("m1", 400, 900), run("m2", 500, 800, node="b:1"), now=1000)
        canvas, reset = self.page.get_by_role("application"), self.page.get_by_label("Reset zoom")
        for key, label in [("ArrowRight", "map 0"), ("ArrowRight", "map 1"), ("ArrowDown", "map 2")]:
            canvas.press(key)
            expect(self.page.locator("[aria-live]")).to_contain_text(label)
        canvas.press("+")
        expect(reset).to_be_enabled()
        canvas.press("0")
        expect(reset).to_be_disabled()
        canvas.press("Enter")
        self.page.wait_for_url(f"**/cluster/app/{JOB}/logs/attempt_7_0001_m_000002_0?node=b*")

    def test_a_drag_zooms_and_a_click_opens_the_log_under_the_pointer(self):
        failure = {"topic": "Failure", "log": "a", "node": "a:1", "label": "map 1", "text": "<i>why</i>"}
        runs = run("m0", 0, 600), run("m1", 600, 1000, "failed", reason="<i>why</i>")
        self.show(*runs, now=1000, findings=[failure])
        expect(self.page.locator(".timeline-findings")).to_contain_text("<i>why</i>")
        self.assertEqual([log["label"] for log in self.page.evaluate("timeline.logs()")], ["map 1"])
        canvas, tip = self.page.get_by_role("application"), self.page.locator(".timeline-tip")
        size = canvas.bounding_box()
        left, middle, right = ({"x": size["width"] * x, "y": size["height"] - 38} for x in (0.3, 0.8, 0.95))
        canvas.hover(position=left)
        expect(tip).to_contain_text("map 0")
        canvas.drag_to(canvas, source_position=middle, target_position=right)
        canvas.hover(position=left)
        expect(tip).to_contain_text("<i>why</i>")
        canvas.click(position=left)
        self.page.wait_for_url("**/logs/attempt_7_0001_m_000001_0?*")

    def test_many_nodes_and_failures_take_bounded_room(self):
        self.show(
            *(run(f"m{n}", 0, 10, "failed", node=f"n{n % 200}:1") for n in range(1000)),
            now=10,
            unlisted_findings={"Failure": 996},
        )
        self.assertLess(self.page.get_by_role("application").bounding_box()["height"], 1700)

        expect(self.page.locator(".timeline-note")).to_contain_text("996 more")


if __name__ == "__main__":
    unittest.main()
