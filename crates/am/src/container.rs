//! The entry point of a process that an NM starts, as an AM or as a task.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use mr_core::container_env::ContainerEnv;
use mr_engine::Resolve;
use mr_os::process::{block_on, fail};
use mr_os::{node_variables, process_tree, signals};
use mr_rpc::logging::{self, LogFormat};
use mr_rpc::token::Token;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tracing::info;

use crate::attempt::Host;
use crate::driver::Driver;
use crate::supervisor::Supervisor;
use crate::task_role;

const ABOUT: &str = "mr-am runs a job's ApplicationMaster and its tasks. mr-nm starts it; to run a job, use `mr-client submit`.";

pub fn main(resolve: Resolve) -> ExitCode {
    mr_os::mark::Watchdog::serve_if_asked();
    match std::env::args_os().nth(1) {
        Some(flag) if flag == "--version" || flag == "-V" => println!("mr-am {}", mr_core::VERSION),
        Some(flag) if flag == "--help" || flag == "-h" => println!("{ABOUT}"),
        Some(_) => return fail(&anyhow!(ABOUT), 2),
        None => {
            let Ok(env) = ContainerEnv::from_environment() else { return fail(&anyhow!(ABOUT), 2) };
            process_tree::adopt_orphans();
            let result = block_on(run(env, resolve));
            process_tree::kill_children(|_| false);
            if let Err(error) = result {
                return fail(&error, 1);
            }
        }
    }
    ExitCode::SUCCESS
}

async fn run(env: ContainerEnv, resolve: Resolve) -> Result<()> {
    let stop = signals::catch()?;
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    node_variables::receive(&stdin).context("standard input is not the NM's pipe")?;
    let mut lifeline = pipe::Receiver::from_file(stdin).context("standard input is not the NM's pipe")?;
    let token = Token::new(&env.token, "the NM")?;
    mr_rpc::tls::configure_container();
    let host = Arc::new(Host {
        node: env.node.clone(),
        scratch: env.job_dir.scratch(env.container),
        outputs: mr_shuffle::MapOutputs::new(env.job_dir.clone()).into(),
        is_shipped_program: env.job_dir.program().exists(),
        job_dir: env.job_dir.clone(),
        log_dir: env.log_dir.clone(),
        token: Some(token.clone()),
        own_children: Some(process_tree::children()),
        meter: Default::default(),
    });
    let work = async {
        if env.container.is_master() {
            logging::init(LogFormat::Text);
            let own = env.container;
            info!(job = %own.job, container = %own, node = %env.node, pid = std::process::id(), "AM started");
            let rm = Supervisor::rm(own.job, &env.parent, &token)?;
            Driver::new(own, host, resolve, rm).run().await.map(drop)
        } else {
            task_role::run(&env, &token, host, resolve).await
        }
    };
    // The NM closes our standard input to stop us, and it closes too if the NM dies.
    tokio::select! {
        biased;
        _ = lifeline.read_u8() => Ok(()),
        signal = stop.requested() => bail!("the container got {signal}"),
        result = process_tree::reaping_orphans(work) => result,
    }
}
