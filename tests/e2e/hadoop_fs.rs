//! `hadoop fs`, as scripts and Hadoop's clients call it.

use crate::harness::{Cluster, MODES, Mode, Sandbox, TOKEN};

/// `h` runs the command, `t` also shows its errors and status, and `$R` is a folder to work in.
fn script(sandbox: &Sandbox, setup: &str, body: &str) -> String {
    let client = env!("CARGO_BIN_EXE_mr-client");
    sandbox.shell(&format!(
        r#"umask 002; export USER=ann; h() {{ {client:?} hadoop fs "$@"; }}; t() {{ h "$@" 2>&1 || echo "status $?"; }}
        {setup}
        {{ {body}
        }} | sed -E "s|$R|@|g; s/[0-9]{{4}}-[0-9-]{{5}} [0-9:]{{5,8}}/TIME/; s/^(.{{10}}   .) \S+ \S+/\1 WHO/""#
    ))
}

const TOUR: &str = r#"
mkdir -p tree/sub; printf 'one\n' > tree/a; printf 'two' > tree/b; seq 2000 > tree/sub/n; : > tree/_SUCCESS
t -mkdir $R/x/y; t -mkdir -p $R/x/y/; t -mkdir $R/x; t -ls $R/x/y; t -ls $R/no; t -stat $R/no
t -put tree $R; t -put tree/a $R/tree/b; t -put tree/a $R/no/a; echo piped | t -put - $R/x/p
t -ls $R/tree/; t -ls -R -C $R/tree; t -ls -C -S $R/tree/[ab] ; t -ls -d $R/tree
t -cat "$R/t*/{a,b}" $R/no $R/tree $R/x/p; t -stat '%n %b %F' "$R/tree/[^_]*"
h -head $R/tree/sub/n | wc -c; h -tail $R/tree/sub/n | cmp - <(tail -c 1024 tree/sub/n)
t -du $R/tree; t -du -s -h $R/tree; t -count $R/tree
t -test -d $R/tree; t -test -f $R/tree; t -test -z $R/tree/_SUCCESS; t -test -e $R/no
t -touchz $R/x/z $R/x/z $R/x/p; t -chmod -R go-rwx,u+x $R/x; t -stat %a $R/x/z; t -chmod 644 $R/x/z; t -stat %A $R/x/z
t -cp $R/tree $R/copy; t -mv $R/copy $R/x; t -mv $R/x/p $R/x/z; t -mv $R/x $R/x/y; t -cp -f $R/x/p $R/x/z; t -cat $R/x/z
t -get $R/x/copy; diff -r tree copy; t -copyToLocal $R/x/p copy/a; t -getmerge -nl $R/tree merged; cat merged
mkdir more; echo new > more/c; mv tree old; mv more tree; t -put -f tree $R; t -ls -C "$R/tree/?"
t -rmdir $R/x $R/x/y; t -rm $R/x $R/no; t -rm -f $R/no; t -rm -R -f -skipTrash $R/x; t -rmr "$R/*"; t -ls $R
"#;

const SEEN: &str = "\
mkdir: `@/x/y': No such file or directory\nstatus 1
mkdir: `@/x': File exists\nstatus 1
ls: `@/no': No such file or directory\nstatus 1
stat: `@/no': No such file or directory\nstatus 1
put: `@/tree/b': File exists\nstatus 1
put: `@/no/a': No such file or directory\nstatus 1
Found 4 items
-rw-rw-r--   1 WHO          0 TIME @/tree/_SUCCESS
-rw-rw-r--   1 WHO          4 TIME @/tree/a
-rw-rw-r--   1 WHO          3 TIME @/tree/b
drwxrwxr-x   - WHO          0 TIME @/tree/sub
@/tree/_SUCCESS\n@/tree/a\n@/tree/b\n@/tree/sub\n@/tree/sub/n
@/tree/a\n@/tree/b
drwxrwxr-x   - WHO          0 TIME @/tree
one\ntwocat: `@/no': No such file or directory\ncat: `@/tree': Is a directory\npiped\nstatus 1
a 4 regular file\nb 3 regular file\nsub 0 directory
1024
0     0     @/tree/_SUCCESS\n4     4     @/tree/a\n3     3     @/tree/b\n8893  8893  @/tree/sub
8.7 K  8.7 K  @/tree
           2            4               8900 @/tree
status 1\nstatus 1
touchz: `@/x/p': Not a zero-length file\nstatus 1
700\nrw-r--r--
mv: `@/x/z': File exists\nstatus 1
mv: `@/x': The target is the source itself, or lies in it\nstatus 1
piped
copyToLocal: `copy/a': File exists\nstatus 1
\none\n\ntwo
@/tree/a\n@/tree/b\n@/tree/c
rmdir: `@/x': Directory is not empty\nstatus 1
rm: `@/x': Is a directory\nrm: `@/no': No such file or directory\nstatus 1
Deleted @/x\nDeleted @/tree
";

#[test]
fn the_commands_agree_on_local_paths_and_in_the_users_store() {
    for root in ["work", "file://$PWD/work", "hdfs:///work"] {
        assert_eq!(script(&Sandbox::new(), &format!("R={root}; h -mkdir $R"), TOUR), SEEN, "{root}");
    }
}

#[test]
fn the_commands_agree_in_a_clusters_store() {
    let cluster = Cluster::of(&[]);
    let setup = format!("export MR_RM={}; R=hdfs:///work; h -mkdir $R", cluster.address);
    assert_eq!(script(&cluster, &setup, TOUR), SEEN);
    assert!(cluster.aside("rm/store/work").is_dir());
}

#[test]
fn the_default_file_system_gives_a_home_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("f", "data\n");
    sandbox.write(
        "conf/core-site.xml",
        "<configuration><property><name>fs.default.name</name><value>hdfs:///</value></property></configuration>",
    );
    let body =
        "t -ls; t -put f; t -ls -C; t -ls -C /user/ann 'hdfs:///../u*/ann'; t -fs file:/// -ls -C conf";
    assert_eq!(
        script(&sandbox, "R=unused; export HADOOP_CONF_DIR=conf", body),
        "f\n/user/ann/f\nhdfs:///../user/ann/f\nconf/core-site.xml\n"
    );
}

#[test]
fn bad_usage_exits_255_and_a_closed_pipe_is_quiet() {
    let sandbox = Sandbox::new();
    for args in ["", "-setfacl a b", "-ls -x", "-mv a", "-test a", "-chmod 9 a", "-D"] {
        assert_eq!(sandbox.client(&format!("hdfs dfs {args}")).exits(255).stdout, "", "{args}");
    }
    assert_eq!(script(&sandbox, "R=unused; seq 500000 > n", "t -cat n n | head -1"), "1\n");
}

#[test]
fn a_local_path_needs_no_rm() {
    let mut cluster = Cluster::of(&[]);
    cluster.rm.kill();
    cluster.write("f", "data\n");
    let setup = format!("R=unused; export MR_RM={}", cluster.address);
    let seen = script(&cluster, &setup, "t -cat f; t -ls hdfs:///");
    assert!(seen.starts_with("data\nls: `hdfs:///': cannot reach an RM"), "{seen}");
}

#[test]
fn no_link_leads_out_of_the_store() {
    let cluster = Cluster::of(&[]);
    cluster.write("outside/secret", "hush");
    std::os::unix::fs::symlink(cluster.path("outside"), cluster.aside("rm/store/link")).unwrap();
    let setup = format!("R=hdfs:///link; export MR_RM={}; h -touchz hdfs:///f", cluster.address);
    let body = "t -cat $R/secret; t -chmod 000 $R; t -chmod 000 $R/secret; t -mv $R/secret hdfs:///in
        t -mv hdfs:///f $R/f; t -mkdir -p $R/d; t -rm $R/secret; t -get $R got; t -rm -r hdfs:///..";
    let seen = script(&cluster, &setup, body);
    assert!(seen.matches("status 1").count() == 9 && !seen.contains("hush"), "{seen}");
    assert_eq!(cluster.shell("ls outside; stat -c %A outside/secret | cut -c-3"), "secret\n-rw\n");
}

#[test]
fn tasks_reach_their_jobs_store_in_every_mode() {
    let cluster = Cluster::new();
    cluster.write("in", "line\n");
    cluster.write("own", "own store\n");
    cluster.write("shared", "cluster's store\n");
    cluster.client("fs put own side").ok();
    cluster.ask("fs put shared side").ok();
    cluster.write(
        "map.sh",
        "#!/bin/bash -e\nhadoop fs -copyToLocal hdfs:///side ./got; cat got; hdfs dfs -cat /side $mapreduce_map_input_file\n\
         cat ${MR_JOB_TOKEN_FILE:-/dev/null}\n",
    );
    for mode in MODES {
        let output = mode.name();
        let args = format!("-D fs.defaultFS=hdfs:/// --file map.sh --mapper ./map.sh -r 0 -i in -o {output}");
        cluster.submit(mode, &args).ok();
        let seen = cluster.output(output).replace('\t', "");
        match mode {
            Mode::Local => assert_eq!(seen, "own store\nown store\nline\n"),
            _ => assert!(seen.starts_with("cluster's store\ncluster's store\nline\njob_"), "{seen}"),
        }
        assert!(!seen.contains(TOKEN));
    }
}

#[test]
fn text_unpacks_what_cat_leaves_alone() {
    let body = "echo packed | gzip > a.gz; echo plain > b; h -put a.gz b $R; h -text $R/a.gz $R/b
        h -cat $R/a.gz | gunzip";
    assert_eq!(script(&Sandbox::new(), "R=hdfs:///", body), "packed\nplain\npacked\n");
}

#[test]
fn braces_with_slashes_name_the_paths_themselves_and_a_copy_leaves_nothing_out() {
    let body = r#"mkdir -p kept q/a tree; : > kept/f; : > tree/.mr-notes; ln -s kept link
        t -rm -r "$R/{link/,q/a/.}"; t -put tree copy; ls -A kept copy
        (cd tree; for level in $(seq 20); do mkdir $(printf %0250d 0); cd 0*; done; : > f)
        t -put tree deep | grep -c -e 'name too long' -e 'status 1'"#;
    let seen = script(&Sandbox::new(), "R=$PWD", body);
    assert_eq!(seen, "Deleted @/link\nDeleted @/q/a\ncopy:\n.mr-notes\n\nkept:\nf\n2\n");
}

#[test]
fn the_commands_of_old_scripts_work_here_and_in_the_store() {
    let body = r#"export TZ=UTC; rm -rf t; mkdir -p t/u; echo x > t/u/a.txt; echo y > loose; echo z | gzip > t/packed
        touch -d @86400 t/u/a.txt; t -put -p t $R; t -stat %Y $R/t/u/a.txt; t -text $R/t/packed
        t -moveFromLocal loose $R/t; test -e loose || t -cat $R/t/loose
        t -find $R/t -iname '*.TXT'; h -find $R/t/u -print0 | tr '\0' '\n'; t -find $R -size 1 | head -n 1
        t -touch -t 19700103:000000 $R/t/new $R/t/loose; t -touch -c $R/t/none; t -stat '%n %b %Y' "$R/t/[ln]*"
        t -chown -R $(id -un):$(id -gn) $R/t; t -chgrp $(id -gn) $R/t; t -test -r $R/t/new; t -test -w $R/t/none
        t -count -v $R/t/u; t -count -u $R/t/u; t -du -v $R/t/u; h -df $R | awk 'NR == 1 { print $4 } NR == 2 { print ($2 == $3 + $4) }'
        echo 1 | t -appendToFile - $R/log; t -cat $R/log
        t -cat "$R/t/{$(seq -s, 200),loose}""#;
    let seen = "86400000\nz\ny\n@/t/u/a.txt\n@/t/u\n@/t/u/a.txt\n-find: Unexpected argument: -size
loose 2 172800000\nnew 0 172800000\nstatus 1
   DIR_COUNT   FILE_COUNT       CONTENT_SIZE PATHNAME
           1            1                  2 @/t/u
        none             inf            none             inf @/t/u
SIZE  DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS  FULL_PATH_NAME
2     2                                      @/t/u/a.txt
Available\n1\n1\ny\n";
    let cluster = Cluster::of(&[]);
    assert_eq!(script(&cluster, "R=$PWD/here; mkdir $R", body), seen);
    let setup = format!("export MR_RM={}; R=hdfs:///there; h -mkdir $R", cluster.address);
    assert_eq!(script(&cluster, &setup, body), seen);
    assert_eq!(script(&cluster, "R=$PWD/here", "h -appendToFile $R/log $R/log; h -cat $R/log"), "1\n1\n");
}

#[test]
fn a_move_onto_itself_an_append_from_a_pipe_and_an_unknown_codec_lose_nothing() {
    let body = r#"mkdir real kept tree; echo a > real/f; echo b > kept/f; ln -s real link; ln -s ../kept tree/link
        h -moveFromLocal -f real/f link/f 2>/dev/null || cat real/f
        h -moveFromLocal real link/in 2>/dev/null || cat real/in/f
        t -moveFromLocal tree moved; test -e tree || cat kept/f moved/link/f
        t -appendToFile <(echo c) kept/f; t -cp -ptopax kept/f copy.snappy; t -cat copy.snappy; t -text copy.snappy | tail -n 1"#;
    assert_eq!(script(&Sandbox::new(), "R=$PWD", body), "a\na\nb\nb\nb\nc\nstatus 1\n");
}

#[test]
fn a_script_may_ask_for_a_setting_and_wait_for_safe_mode() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.client("hdfs getconf -confKey dfs.blocksize").ok().stdout, "134217728\n");
    assert_eq!(sandbox.client("hdfs dfsadmin -safemode wait").ok().stdout, "Safe mode is OFF\n");
    sandbox.client("hdfs getconf -confKey no.such").exits(255);
}
