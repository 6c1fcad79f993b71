//! A setting that can change the result is obeyed, or refused with the fix.

use crate::harness::{Cluster, MODES, Process, Sandbox};

const JAR: &str = "hadoop jar streaming.jar";
const ORDER: &str = "-D mapreduce.partition.keycomparator.options";

fn site(properties: &[(&str, &str)]) -> String {
    let each =
        |(key, value): &(_, _)| format!("<property><name>{key}</name><value>{value}</value></property>");
    format!("<configuration>{}</configuration>", properties.iter().map(each).collect::<String>())
}

#[test]
fn a_typo_or_what_cannot_be_obeyed_is_refused_from_a_flag_and_a_site_file_alike() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    for (key, value, fix) in [
        ("stream.map.output.field.seperator", ",", "stream.map.output.field.separator"),
        ("mapreduce.input.pathFilter.class", "a.Filter", "glob"),
        ("mapreduce.job.partitioner.class", "a.Mine", "KeyFieldBasedPartitioner"),
        ("mapreduce.partition.keycomparator.options", "-u", "write -n"),
        ("mapreduce.partition.keycomparator.options", "-k2,2n", "stream.num.map.output.key.fields=2"),
    ] {
        sandbox.client(&format!("submit --mapper cat -i in -o out -D {key}={value}")).exits(2).says(&[fix]);
        sandbox.write("conf/mapred-site.xml", site(&[(key, value)]));
        let mut command = sandbox.command("mr-client", &format!("{JAR} -mapper cat -input in -output out"));
        command.env("HADOOP_CONF_DIR", "conf");
        Process::spawn(command).finish().exits(1).says(&[fix]);
    }
    let identity = "-mapper org.apache.hadoop.mapred.lib.IdentityMapper -inputformat KeyValueTextInputFormat";
    sandbox
        .client(&format!("{JAR} {identity} {ORDER}=-k2n -input in -output out"))
        .exits(1)
        .says(&["field 2"]);
    sandbox
        .client("hadoop fs -D fs.s3a.encryption.algoritm=AES256 -ls")
        .says(&["fs.s3a.encryption.algorithm"]);
    let harmless = "-D my.own=1 -D mapreduce.map.java.opts=-Xmx1g -D yarn.app.mapreduce.am.command-opts=x";
    assert_eq!(sandbox.client(&format!("submit -q --mapper cat -i in -o out {harmless}")).ok().stderr, "");
}

#[test]
fn commands_get_the_variables_and_the_users_own_secrets_that_properties_set() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    let settings = "-D mapreduce.map.env=A=1,B=2 -D mapred.child.env=A=3 -D anonymise.secret=pepper \
                    -D fs.s3a.secret.key=hush";
    let commands = "--mapper 'echo $A $B $anonymise_secret $fs_s3a_secret_key' --reducer 'cat; echo $A $B'";
    for mode in MODES {
        cluster.submit(mode, &format!("{settings} {commands} -i in -o out --overwrite")).ok();
        assert_eq!(cluster.output("out"), "1 2 pepper\n3\n");
    }
}

#[test]
fn key_options_need_no_class_and_order_the_built_in_sort_too() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a,1e1\nb,9\nc,100\nb,9\n");
    for job in ["--mapper cat", "sort -r 3"] {
        sandbox.client(&format!("submit {job} {ORDER}='-t, -k2,2g' -i in -o out --overwrite")).ok();
        assert_eq!(sandbox.output("out"), "b,9\nb,9\na,1e1\nc,100\n", "{job}");
    }
    sandbox.client(&format!("submit wordcount {ORDER}=-n -i in -o counts")).exits(2).says(&["cannot obey"]);

    sandbox.shell("seq -f 'u\t%g' 6 >in");
    let partition =
        "-D stream.num.map.output.key.fields=2 -D mapreduce.partition.keypartitioner.options=-k1,1";
    let commands = "--mapper cat --reducer 'cut -f1 | uniq -c | xargs' -r 3";
    sandbox.client(&format!("submit {commands} {partition} -i in -o out --overwrite")).ok();
    assert_eq!(sandbox.output("out"), "6 u\n");
}

#[test]
fn hadoop_jar_refuses_a_stage_that_would_never_run() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a|b\n");
    let jar =
        |mappers: &str| sandbox.client(&format!("{JAR} {mappers} -numReduceTasks 0 -input in -output out"));
    jar("-mapper 'cat | grep -v a'").exits(5).says(&["would never run grep"]);
    jar("-mapper cat -mapper 'grep -v a'").exits(1).says(&["given twice"]);
    jar("-mapper 'cut -d | -f1' -mapper 'cut -d | -f1'").ok();
    assert_eq!(sandbox.output("out"), "a\t\n");
}

#[test]
fn site_files_are_read_as_hadoop_reads_them() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    sandbox.write("conf/more.xml", site(&[("my.dir", "${user.name}/${env.N}/${env.UNSET:-4}")]));
    sandbox.write(
        "conf/mapred-site.xml",
        "<configuration><xi:include href='more.xml'/><property name='my.last' value='site' final='true'/></configuration>",
    );
    sandbox.write("job.xml", site(&[("my.last", "job")]));
    let job = "-conf job.xml -mapper 'printenv my_dir my_last' -input in -output out -numReduceTasks 0";
    let mut command = sandbox.command("mr-client", &format!("{JAR} {job}"));
    command.env("HADOOP_CONF_DIR", "conf").env("N", "3");
    Process::spawn(command).finish().ok();
    assert_eq!(sandbox.output("out"), format!("{}/3/4\t\nsite\t\n", sandbox.shell("id -un").trim()));
}

#[test]
fn a_malformed_counter_fails_submit_and_is_ignored_as_hadoop_does() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    sandbox.write("map.sh", "echo reporter:counter:rank,delta,0.25 >&2; cat");
    sandbox
        .client("submit --file map.sh --mapper 'sh map.sh' -i in -o out")
        .exits(1)
        .says(&["rank,delta,0.25"]);
    sandbox.client(&format!("{JAR} -files map.sh -mapper 'sh map.sh' -input in -output out")).ok();
}
