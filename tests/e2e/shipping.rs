//! Archives, and containers that run as another user.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::harness::{Cluster, MODES, Mode};

#[test]
fn an_archive_is_unpacked_once_with_its_links_in_every_mode() {
    let cluster = Cluster::of(&[(8192, 4)]);
    cluster.write("tool/bin/real", "#!/bin/sh\nstat -L -c %i env/bin/real\n");
    cluster.write("in/a", "");
    cluster.write("in/b", "");
    cluster.shell("ln -s real tool/bin/link; tar -czf tool.tgz -C tool .");
    for mode in MODES {
        cluster
            .submit(
                mode,
                &format!(
                    "--archive 'tool.tgz#env' --mapper env/bin/link --reducer 'uniq -c' -i in -o {}",
                    mode.name()
                ),
            )
            .ok();
        assert!(cluster.output(mode.name()).trim_start().starts_with("2 "));
    }
    cluster.wait_until_clean();
}

#[test]
fn a_node_keeps_an_archive_for_later_jobs_unless_one_changes_it() {
    let cluster = Cluster::of(&[(8192, 4)]);
    cluster.write("in", "");
    cluster.shell("mkdir d; echo right >d/text; seq 300000 >d/large; tar -cf d.tar -C d .");
    let stored = || cluster.shell("stat -c '%i %y' ../rm/job-files-v1/*");
    // Gives the time at which the archive was unpacked, and the RM's copy.
    let run = |then: &str| {
        let mapper = format!("ls d/ | xargs; cat d/text; stat -c %z d/text; {then}");
        cluster
            .submit(
                Mode::Containers,
                &format!("--archive d.tar#d --mapper '{mapper}' -i in -o out -r 0 --overwrite"),
            )
            .ok();
        cluster.wait_until_clean();
        (cluster.output("out").strip_prefix("large text\nright\n").unwrap().to_owned(), stored())
    };
    let first = run("touch d/added");
    assert_eq!(run("chmod +w d/text; echo wrong >d/text"), first);
    let anew = run("");
    assert!(anew.0 != first.0 && anew.1 == first.1);
    cluster.shell("rm ../node-0/mr-nm.cache/*/text");
    assert_ne!(run("").0, anew.0);
}

#[test]
fn a_bad_archive_is_refused_before_the_job_starts() {
    let cluster = Cluster::of(&[(8192, 4)]);
    cluster.shell("seq 300000 >in; mkdir d; cd d; tar -cPf ../up.tar ../in");
    // The RM then has this file, but not as an archive.
    cluster.submit(Mode::Containers, "--file in --mapper cat -i in -o plain").ok();
    for (archive, cause) in [("in", "no zip or tar"), ("up.tar", "leads out"), ("d", "--file")] {
        for mode in [Mode::Local, Mode::Containers] {
            cluster
                .submit(mode, &format!("--archive {archive} --mapper cat -i in -o out"))
                .exits(2)
                .says(&[cause]);
        }
    }
    assert_eq!(cluster.ask("list --json").json().as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs root"]
fn containers_run_as_the_given_user_who_cannot_read_the_token() {
    let cluster = Cluster::of(&[]);
    let node = |program: &str, user: &str| {
        let place =
            format!("--rm {} --listen 127.0.0.1:0 --work-dir {:?}", cluster.address, cluster.aside("node"));
        cluster.spawn(program, &format!("{place} --memory-mb 4096 --vcores 2 --log-format json {user}"))
    };

    node("mr-nm", "--run-as no-such-user").finish().exits(2).says(&["no-such-user", "hint:"]);
    let mut as_root = node("mr-nm", "");
    as_root.logged("registered", "node");
    as_root.signal(rustix::process::Signal::TERM);
    as_root.finish().ok().says(&["WARN", "--run-as"]);

    // The build folder may be closed to others.
    cluster.shell(&format!("cp {:?} {:?} ..", env!("CARGO_BIN_EXE_mr-nm"), env!("CARGO_BIN_EXE_mr-am")));
    for folder in ["", "cwd"] {
        fs::set_permissions(cluster.aside(folder), Permissions::from_mode(0o777)).unwrap();
    }
    let as_user =
        "--reuid 1 --regid 1 --clear-groups ../mr-nm --rm localhost:1 --work-dir own --run-as nobody";
    cluster.spawn("setpriv", as_user).finish().exits(2).says(&["as root"]);
    let running = node(cluster.aside("mr-nm").to_str().unwrap(), "--run-as nobody");
    running.logged("registered", "node");
    cluster.write("in", "");
    cluster.write(
        "map.sh",
        "id -un; echo a log >&2; nm=$(cut -d' ' -f4 /proc/$PPID/stat); cat /proc/$nm/environ || echo refused",
    );
    cluster.submit(Mode::Containers, "--file map.sh --mapper 'exec sh map.sh' -i in -o out").ok();
    assert_eq!(cluster.output("out"), "nobody\nrefused\n");
}
