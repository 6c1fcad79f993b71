//! Whole command lines, and the jobs that they give.

use clap::{CommandFactory, Parser};

use super::*;

#[derive(Parser)]
struct Submit {
    #[command(flatten)]
    program: ProgramFlags,
    #[command(flatten)]
    job: JobFlags,
}

fn job(line: &str, rm_variable: Option<&str>) -> Result<Job> {
    let mut words = ["submit"].into_iter().chain(line.split(' ')).map(OsString::from).collect();
    let help = "sleep --maps N [--map-ms T] [--reduce-ms T], with no --input";
    let own_flags = take_program_flags(&mut words, &Submit::command(), help);
    let submit = Submit::try_parse_from(words)?;
    submit.job.describe(submit.program.program(own_flags, false)?, rm_variable)
}

fn refusal(line: &str) -> String {
    format!("{:#}", job(line, None).err().unwrap())
}

#[test]
fn a_built_ins_arguments_mix_with_the_flags() {
    for (line, expected) in [
        ("sleep --maps 3 -r 0 --reduce-ms=10", "sleep --maps 3 --reduce-ms=10"),
        ("--maps 3 sleep --mapz -1", "sleep --maps 3 --mapz -1"),
        ("grep a+ --input x -o y", "grep a+"),
        ("teragen -o t 1000", "teragen 1000"),
        ("-i a b -o out wordcount", "wordcount "),
        ("grep -i x -o y -- --maps", "grep -- --maps"),
    ] {
        let Program::Native { name, args } = job(line, None).unwrap().spec.program else { panic!("{line}") };
        assert_eq!(format!("{name} {}", args.join(" ")), expected);
    }
}

#[test]
fn a_mistyped_flag_gets_a_suggestion() {
    assert!(refusal("sleep --reducrs 2").contains("'--reducers'"));
    assert!(refusal("wordcount --inptu a").contains("'--input'"));
}

#[test]
fn flags_set_properties_above_defines() {
    let spec = job("sort -r 4 -D mapred.reduce.tasks=2 --split-size 1k --uber --name n", None).unwrap().spec;
    assert_eq!((spec.reduces(), spec.name()), (4, "n".into()));
    assert_eq!((spec.properties.get(&SPLIT_SIZE), spec.properties.get(&UBER)), (1024, true));
}

#[test]
fn an_rm_means_yarn_unless_the_framework_is_set() {
    let rm =
        |line, variable| job(line, variable).unwrap().rm.map(|rm| format!("{} {}", rm.address, rm.origin));
    assert_eq!(rm("sort", None), None);
    assert_eq!(rm("sort -D yarn.resourcemanager.address=d", None), None);
    assert_eq!(rm("sort --rm f -D mapreduce.framework.name=local", Some("e")), None);
    assert_eq!(rm("sort", Some("e:1")).unwrap(), "e:1 set by MR_RM");
    assert_eq!(rm("sort --rm f", Some("e")).unwrap(), "f:8032 set by --rm");
    assert!(rm("sort -D yarn.resourcemanager.address=d", Some("e")).unwrap().starts_with("d:8032 set by -D"));
    assert!(
        rm("sort -D mapreduce.framework.name=yarn", None).unwrap().starts_with("127.0.0.1:8032 the default")
    );
}

#[test]
fn mappers_chain_and_reducers_do_not() {
    assert!(job("--mapper a --mapper b --reducer c", None).unwrap().spec.is_chain());
    assert!(refusal("--reducer a --reducer b").contains("submit --reducer b -i step1"));
}

#[test]
fn bad_usage_says_why() {
    for (line, expected) in [
        ("sort --detach", "--detach needs a cluster"),
        ("sort -r -1", "-r/--reducers cannot be \"-1\""),
        ("sort --split-size 0", "--split-size cannot be \"0\""),
        ("sort -D mapreduce.framework.name=classic", "JobTracker"),
        ("sort --rm http://rm", "set by --rm"),
        ("--mapper python3 map.py", "quote a command"),
        ("-i a wordcount", "name a built-in before -i"),
    ] {
        assert!(refusal(line).contains(expected), "{line}: {}", refusal(line));
    }
}

#[test]
fn what_has_no_effect_is_warned_about() {
    let warnings = |line, variable| job(line, variable).unwrap().warnings.join("\n");
    assert!(warnings("sort --uber", None).starts_with("--uber has no effect"));
    assert!(warnings("sort -D yarn.resourcemanager.address=d", None).contains("runs locally"));
    assert_eq!(warnings("sort --uber -D my.own=1", Some("e")), "");
    assert_eq!(warnings("sort -D mapreduce.framework.name=local", Some("e")), "");
}
