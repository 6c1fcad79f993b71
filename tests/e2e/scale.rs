//! The paths that only large jobs take, each against the plain one.

use std::fs;

use serde_json::Value;

use crate::harness::{Cluster, MODES, Mode};

fn counter(report: &Value, name: &str) -> u64 {
    report["counters"]["Map-Reduce Framework"][name].as_u64().unwrap()
}

#[test]
fn the_values_of_many_small_maps_keep_their_order_in_bundles() {
    let cluster = Cluster::new();
    for file in 0..40 {
        // One output is too large for a bundle.
        let lines = if file == 17 { 20_000 } else { file * 3 };
        cluster.write(
            &format!("in/{file:02}"),
            (0..lines).map(|line| format!("k{}\t{file} {line}\n", line % 50)).collect::<String>(),
        );
    }
    let job = "--mapper cat -i in -r 9 -D mapreduce.job.reduce.slowstart.completedmaps=1";
    cluster.shell("cat in/* >whole");
    cluster.submit(Mode::Local, "--mapper cat -i whole -r 9 -o plain").ok();
    let codec = "-D mapreduce.map.output.compress=true -D mapreduce.map.output.compress.codec=ZStandardCodec";
    let in_little_memory = "-D mapreduce.reduce.shuffle.input.buffer.percent=0";
    for mode in MODES {
        let sent = ["", codec, in_little_memory].map(|flags| {
            let report = cluster.submit(mode, &format!("{job} -o out --overwrite {flags}")).ok().json();
            assert!(cluster.parts("out") == cluster.parts("plain"), "{mode:?} {flags}");
            assert_eq!(counter(&report, "Shuffled Maps "), 360);
            assert_eq!(
                counter(&report, "Reduce shuffle bytes"),
                counter(&report, "Map output materialized bytes")
            );
            counter(&report, "Reduce shuffle bytes")
        });
        assert!(sent[1] < sent[0] / 2 && sent[2] == sent[0], "{sent:?}");
    }
    cluster.wait_until_clean();
    for node in &cluster.nodes {
        let open = fs::read_dir(format!("/proc/{}/fd", node.id())).unwrap().flatten();
        assert!(
            !open
                .filter_map(|file| file.path().read_link().ok())
                .any(|path| path.starts_with(cluster.aside("node-0/jobs"))
                    || path.starts_with(cluster.aside("node-1/jobs")))
        );
    }
}

#[test]
fn with_no_flags_a_built_in_job_fills_the_slots_and_writes_the_same_one_part() {
    let cluster = Cluster::of(&[(8192, 4)]);
    cluster.shell("seq -f '%0200g' 65000 | rev >in; sort in >expected");
    let run = |mode, flags: &str| {
        let report = cluster.submit(mode, &format!("sort -i in -o out --overwrite {flags}")).ok().json();
        cluster.shell("cmp expected out/part-00000");
        assert_eq!(cluster.parts("out").len(), 1);
        report["maps"].as_u64().unwrap()
    };
    let threads = "-D mapreduce.local.map.tasks.maximum=2 -D mr.reduce.threads=4";
    let maps = [
        (Mode::Containers, ""),
        (Mode::Local, threads),
        (Mode::Uber, ""),
        (Mode::Containers, "--split-size 32M"),
    ];
    assert_eq!(maps.map(|(mode, flags)| run(mode, flags)), [3, 2, 1, 1]);
}
