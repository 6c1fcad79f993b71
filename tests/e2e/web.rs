//! The RM's and NMs' HTTP ports, as programs see them. `tests/browser` has the pages.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::{Cluster, Mode, Process, Sandbox, TOKEN, wait_for};

struct Web<'a> {
    sandbox: &'a Sandbox,
    origin: String,
}

impl<'a> Web<'a> {
    fn of(sandbox: &'a Sandbox, daemon: &Process) -> Self {
        Self { sandbox, origin: format!("http://{}", daemon.logged("listening", "http")) }
    }

    fn curl(&self, flags: &str, path: &str) -> (u32, String) {
        let line = format!("-s -w '%{{http_code}}' {flags} '{}{path}'", self.origin);
        let mut body = self.sandbox.spawn("curl", &line).finish().ok().stdout;
        (body.split_off(body.len() - 3).parse().unwrap(), body)
    }

    fn signed(&self, flags: &str, path: &str) -> (u32, String) {
        self.curl(&format!("-u 'anyone:{TOKEN}' {flags}"), path)
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        let (status, body) = self.signed("", path);
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }
}

#[test]
#[ignore = "needs curl"]
fn data_needs_the_cluster_token_and_changes_need_this_site() {
    let cluster = Cluster::of(&[(4096, 3)]);
    let (rm, node) = (Web::of(&cluster, &cluster.rm), Web::of(&cluster, &cluster.nodes[0]));
    let job = cluster.detach("sleep --maps 1 --map-ms 600000");
    let job_token = wait_for("a job's token", || {
        let mut variables = cluster.environments().into_iter().flat_map(|(_, variables)| variables);
        variables.find_map(|one| {
            Some(one.split_once('=')?.1.to_owned()).filter(|it| it.starts_with(&format!("{job}.")))
        })
    });
    let (page, state) = (format!("/api/jobs/{job}"), format!("/ws/v1/cluster/apps/{job}/state"));
    for (web, path) in
        [(&rm, "/metrics"), (&rm, "/api/cluster"), (&rm, &page), (&rm, &state), (&node, "/metrics")]
    {
        for refused in [String::new(), "-u :wrong".into(), format!("-u :{job_token}")] {
            assert_eq!(web.curl(&refused, path).0, 401, "{path} {refused}");
        }
        assert_eq!(web.curl(&format!("-H 'Authorization: Bearer {TOKEN}'"), path).0, 200, "{path}");
    }

    let link = cluster.ask(&format!("ui {job}")).ok().stdout;
    let link = link.trim().strip_prefix(&rm.origin).unwrap();
    assert!(!rm.curl("-I", link).1.contains("set-cookie"));
    assert!(rm.curl("-i -c ../jar", link).1.contains(&format!("location: /cluster/app/{job}\r\n")));
    assert!(!rm.curl("-i", link).1.contains("set-cookie"));
    let kill = r#"-b ../jar -X PUT -d '{"state":"KILLED"}'"#;
    assert_eq!(rm.curl(&format!("{kill} -H 'Origin: http://127.0.0.1:1'"), &state).0, 403);
    assert_eq!(rm.get(&state)["state"], "RUNNING");
    assert!([200, 202].contains(&rm.curl(kill, &state).0));
    assert_eq!(cluster.ask(&format!("wait --json {job}")).exits(1).json()["state"], "killed");
}

#[test]
#[ignore = "needs curl"]
fn an_ended_job_keeps_its_page_across_a_restart_and_never_shows_a_secret() {
    let mut cluster = Cluster::of(&[(4096, 3)]);
    cluster.write("in", "b\na\n");
    let mapper = r#"'echo attempt $mapreduce_task_attempt_id >&2; case $mapreduce_task_attempt_id in *_0) exit 3;; esac; cat'"#;
    let settings = "-D db.password=hunter2 -D my.API_KEY=hunter4 -D mapreduce.job.redacted-properties=my.pin -D my.pin=hunter5 -D my.own=1 -D mapreduce.job.reduces=1 --env KEY=hunter3";
    let ran = cluster
        .submit(Mode::Containers, &format!("--mapper {mapper} --reducer cat {settings} -i in -o out"))
        .ok();
    let (job, url) = (ran.json()["id"].as_str().unwrap().to_owned(), ran.json()["url"].clone());
    assert_eq!(url, format!("{}/cluster/app/{job}", Web::of(&cluster, &cluster.rm).origin));
    ran.says(&[url.as_str().unwrap()]);
    cluster.submit(Mode::Local, "wordcount -i in -o local").ok();
    cluster.restart_rm();

    let web = Web::of(&cluster, &cluster.rm);
    assert_eq!(
        [&web.get("/api/jobs?q=STREAM")["matching"], &web.get("/api/jobs?state=failed")["matching"]],
        [1, 0]
    );
    assert_eq!(web.get("/api/jobs")["known"], 1);
    assert_eq!(web.get(&format!("/api/jobs/{job}"))["uber_conditions"].as_array().unwrap().len(), 7);
    let settings = web.get(&format!("/api/jobs/{job}/settings"));
    let properties = settings["properties"].as_array().unwrap();
    assert!(properties.contains(&json!({"key": "db.password", "value": null, "default": null})));
    assert!(properties.contains(&json!({"key": "my.own", "value": "1", "default": null})));
    assert!(
        !settings.to_string().contains("hunter") && !settings.to_string().contains("job.reduces"),
        "{settings}"
    );

    let events = web.get(&format!("/api/jobs/{job}/events"));
    let ends = events["events"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event.get("milestone").is_some_and(|it| it != "shuffled"));
    assert_eq!(
        Value::from_iter(ends.map(|end| json!([end["kind"], end["milestone"], end["records"]]))),
        json!([["map", "failed", 0], ["map", "succeeded", 2], ["reduce", "succeeded", 2]])
    );
    let attempt = format!("{}_m_000000_0", job.replace("job", "attempt"));
    assert_eq!(
        web.signed("", &format!("/api/jobs/{job}/logs/{attempt}?from=8")),
        (200, format!("{attempt}\n"))
    );
}

#[test]
#[ignore = "needs curl"]
fn the_rest_api_refuses_in_yarns_shape() {
    let cluster = Cluster::of(&[]);
    let web = Web::of(&cluster, &cluster.rm);
    let job = cluster.detach("sleep --maps 1");
    for (flags, path, status) in [
        ("", "/apps/application_1_0001", 404),
        ("", "/nodes/none:1", 404),
        ("", "/aps", 404),
        ("", "/apps/nonsense", 400),
        ("", "/apps?states=DONE", 400),
        (r#"-X PUT -d '{"state":"RUNNING"}'"#, &format!("/apps/{job}/state"), 400),
        ("-X POST", "/apps/new-application", 501),
        ("-X POST", "/apps", 501),
        ("-X PUT", &format!("/apps/{job}/queue"), 501),
        ("", "/reservation/list", 501),
    ] {
        let (got, body) = web.signed(flags, &format!("/ws/v1/cluster{path}"));
        assert_eq!(got, status, "{path}: {body}");
        assert!(serde_json::from_str::<Value>(&body).unwrap()["RemoteException"]["message"].is_string());
    }
    assert_eq!(web.curl("-X POST", "/ws/v1/cluster/apps").0, 401);
    let app = &web.get("/ws/v1/cluster/apps/?states=accepted")["apps"]["app"][0];
    assert!(app["diagnostics"].as_str().unwrap().starts_with("waiting for"), "{app}");
}

#[test]
#[ignore = "needs curl"]
fn the_metrics_count_and_are_those_of_the_manual() {
    let cluster = Cluster::configured("[queues.'a\"b']\nweight = 2", &[(4096, 3)]);
    cluster.submit(Mode::Containers, "sleep --maps 2 -r 0").ok();
    let text = [&cluster.rm, &cluster.nodes[0]]
        .map(|daemon| Web::of(&cluster, daemon).signed("", "/metrics").1)
        .concat();
    for line in [
        r#"mr_rm_ended_jobs_total{state="succeeded"} 1"#,
        r#"mr_rm_nodes{state="running"} 1"#,
        r#"mr_rm_running_jobs{queue="a\"b"} 0"#,
        "mr_nm_memory_bytes 4294967296",
        "mr_nm_healthy 1",
        "mr_nm_launched_containers_total 3",
        "mr_nm_failed_containers_total 0",
    ] {
        assert!(text.lines().any(|own| own == line), "{line} is not in:\n{text}");
    }
    let name = |line: &str| line.split(['{', ' ', '`']).next().unwrap().to_owned();
    let mut served: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).map(name).collect();
    served.dedup();
    let rows = include_str!("../../docs/web.md").lines().filter_map(|line| line.strip_prefix("| `"));
    assert_eq!(rows.filter(|row| row.starts_with("mr_")).map(name).collect::<Vec<_>>(), served);
}

#[test]
fn a_chosen_port_must_be_free_and_links_can_name_a_proxy() {
    let (sandbox, taken) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let start =
        |flags: &str| sandbox.spawn("mr-rm", &format!("--listen 127.0.0.1:0 --log-format json {flags}"));
    start(&format!("--http {}", taken.local_addr().unwrap())).finish().exits(1).says(&["pass --http"]);
    start("-D mr.web.url=mr.example.com").finish().exits(1).says(&["write a scheme"]);
    let rm = start("-D mr.web.url=https://mr.example.com/");
    let link = sandbox.client(&format!("ui --rm {}", rm.logged("listening", "address"))).ok().stdout;
    assert!(link.starts_with("https://mr.example.com/cluster/sign-in?code="), "{link}");
}
