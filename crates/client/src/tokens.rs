//! `token`: making, listing and revoking the tokens of named users.

use std::time::Duration;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use mr_command::RmFlags;
use mr_core::text::{count, shell_word};
use mr_os::output::{print, say};
use mr_os::process::now;
use mr_proto::{Account, Role, json};
use mr_submit::Cluster;

use crate::list::parse_span;
use crate::tables;

#[derive(clap::Args, Debug)]
pub struct TokenFlags {
    #[command(subcommand)]
    command: TokenCommand,
    #[command(flatten)]
    pub rm: RmFlags,
}

#[derive(clap::Subcommand, Debug)]
enum TokenCommand {
    /// Print a new token for this user. It is shown only this once
    #[command(after_help = "Examples:
  mr-client token create ben --expires 30d >ben.token")]
    Create {
        /// The name under which the user's jobs run
        name: String,
        /// A user submits jobs, a viewer only looks, and an admin may do anything
        #[arg(long, default_value = "user", ignore_case = true, value_parser = role_parser())]
        role: Role,
        /// How long the token works, such as 30d [default: until it is revoked]
        #[arg(long, value_name = "TIME", value_parser = parse_span)]
        expires: Option<Duration>,
    },
    /// List the users that have a token
    #[command(after_help = "Examples:
  mr-client token list --json")]
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Stop a user's token from working, at once
    #[command(after_help = "Examples:
  mr-client token create guest >guest.token
  mr-client token revoke guest")]
    Revoke {
        /// The user's name
        name: String,
    },
}

fn role_parser() -> impl TypedValueParser<Value = Role> {
    let find = |typed: String| Role::ALL.into_iter().find(|role| role.name().eq_ignore_ascii_case(&typed));
    PossibleValuesParser::new(Role::ALL.map(Role::name)).map(move |typed| find(typed).unwrap_or_default())
}

pub async fn run(cluster: &Cluster, flags: TokenFlags) -> Result<()> {
    match flags.command {
        TokenCommand::Create { name, role, expires } => {
            let expires_ms = expires.map(|life| now() + life.as_millis() as u64);
            let account =
                Account { name: name.trim().into(), role: role.into(), expires_ms, ..Account::default() };
            print(cluster.create_token(account).await?)?;
            let rm = shell_word(&cluster.rm().address);
            say(&format!(
                "this token is not shown again; {} gives it to `mr-client login --rm {rm}`",
                name.trim()
            ));
        }
        TokenCommand::List { json } => {
            let all = cluster.list_tokens().await?;
            print(if json {
                json::array(all.iter().map(json::account))
            } else {
                tables::accounts(&all, now())
            })?;
        }
        TokenCommand::Revoke { name } => {
            let name = name.trim();
            cluster.revoke_token(name).await?;
            say(&format!("the token of {name} is revoked"));
            let jobs = cluster.jobs().await.unwrap_or_default();
            if let live @ 1.. = jobs.iter().filter(|job| job.user == name && !job.state().is_final()).count()
            {
                say(&format!(
                    "{name} still has {}; see `mr-client list --user {name}`",
                    count(live as u64, "live job")
                ));
            }
        }
    }
    Ok(())
}
