//! `login`: checks a token against an RM, and saves it for that address.

use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::{Context, Result, bail};
use mr_os::output::say;
use mr_os::signals;
use mr_rpc::token::{self, Token};
use mr_submit::{Cluster, Rm};
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};

pub async fn run(rm: &Rm) -> Result<()> {
    let token = Token::new(&read_secret(&rm.address).await?, "standard input")?;
    // A job's token may not list the nodes.
    Cluster::connect_with(rm, token.clone()).await?.nodes().await?;
    let paths: Vec<_> = token.save_for(&rm.address)?.iter().map(|path| format!("{path:?}")).collect();
    say(&format!("logged in to {}; the token is saved in {}", rm.address, paths.join(" and ")));
    if let Ok(first) = Token::find(rm.token_file.as_deref(), &rm.address)
        && first.secret() != token.secret()
    {
        say(&format!("warning: {first:?} is another, and is used first\nhint: remove it to use this one"));
    }
    Ok(())
}

async fn read_secret(address: &str) -> Result<String> {
    let stop = signals::catch()?;
    let is_typed = io::stdin().is_terminal();
    let _silence = is_typed.then(NoEcho::start).transpose()?;
    if is_typed {
        say(&format!("Paste the token of {address} (it is not shown), and press Enter:"));
    }
    let read = tokio::task::spawn_blocking(move || {
        let (mut input, mut text) = (io::stdin().lock().take(2 * token::MAX_BYTES as u64), String::new());
        if is_typed { input.read_line(&mut text) } else { input.read_to_string(&mut text) }.map(|_| text)
    });
    tokio::select! {
        text = read => text?.context("cannot read the token from standard input"),
        signal = stop.requested() => bail!("{signal}: nothing was saved"),
    }
}

/// Holds the terminal's settings, to put them back.
struct NoEcho(Termios);

impl NoEcho {
    fn start() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut silent = before.clone();
        silent.local_modes.remove(LocalModes::ECHO);
        tcsetattr(io::stdin(), OptionalActions::Now, &silent)?;
        Ok(Self(before))
    }
}

impl Drop for NoEcho {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
