//! Turning signals into requests to stop. Only a program's `main` should, since a handler lasts as long as the process.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, c_int};
use signal_hook::iterator::{Handle, Signals};

use crate::stop::{Stop, Stopper};

/// A signal this soon after another is the same one: `timeout` signals its child and then its group.
pub const ECHO: Duration = Duration::from_millis(100);

/// Ctrl-C, SIGTERM, SIGQUIT and SIGHUP. The last two stay ignored if they were, as under `nohup`.
pub fn catch() -> io::Result<Stop> {
    listen(&[SIGINT, SIGTERM, SIGQUIT, SIGHUP])
}

pub fn catch_all_but_hang_up() -> io::Result<Stop> {
    listen(&[SIGINT, SIGTERM, SIGQUIT])
}

fn listen(signals: &[c_int]) -> io::Result<Stop> {
    static LISTENER: Mutex<Option<(Handle, Stop)>> = Mutex::new(None);
    let mut listener = LISTENER.lock().unwrap_or_else(PoisonError::into_inner);
    let (handle, stop) = match &*listener {
        Some(started) => started,
        None => {
            let (signals, stopper) = (Signals::new([0; 0])?, Stopper::default());
            let started = (signals.handle(), stopper.listener());
            thread::Builder::new().name("signals".into()).spawn(move || relay(signals, &stopper))?;
            listener.insert(started)
        }
    };
    let mut wanted =
        signals.iter().filter(|signal| matches!(**signal, SIGINT | SIGTERM) || !is_ignored(**signal));
    wanted.try_for_each(|signal| handle.add_signal(*signal)).map(|()| stop.clone())
}

fn relay(mut signals: Signals, stopper: &Stopper) {
    let (mut last, mut has_hung_up) = (None::<Instant>, false);
    for signal in signals.forever() {
        // Both the shell and the kernel tell of one hang-up.
        let is_repeat = signal == SIGHUP && mem::replace(&mut has_hung_up, true);
        if !is_repeat && last.is_none_or(|last| last.elapsed() >= ECHO) {
            last = Some(Instant::now());
            stopper.request(match signal {
                SIGINT => "Ctrl-C",
                other => signal_hook::low_level::signal_name(other).unwrap_or("a signal"),
            });
        }
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
