//! Turning signals into requests to stop. Only a program's `main` should, since a handler lasts as long as the process.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ, c_int};
use signal_hook::iterator::{Handle, Signals};

use crate::stop::{Stop, Stopper};

/// A signal this soon after another is the same one: `timeout` signals its child and then its group.
pub const REPEAT_WINDOW: Duration = Duration::from_millis(100);

/// Ctrl-C, SIGTERM, SIGQUIT and SIGHUP. The last two stay ignored if they were, as under `nohup`.
pub fn catch() -> io::Result<Stop> {
    listen(&[SIGINT, SIGTERM, SIGQUIT, SIGHUP])
}

/// SIGHUP does nothing, since log rotation and `systemctl reload` send it to a daemon that is to go on.
pub fn catch_as_daemon() -> io::Result<Stop> {
    set_empty_handler(SIGHUP).and_then(|()| catch_all_but_hang_up())
}

/// Unlike ignoring the signal, that is not handed on to children.
fn set_empty_handler(signal: c_int) -> io::Result<()> {
    signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false))).map(drop)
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
            // If a caller has left it ignored, the kernel drops every child's exit status.
            if is_ignored(SIGCHLD) {
                set_empty_handler(SIGCHLD)?;
            }
            // A write past `ulimit -f` then fails, and does not end the process.
            set_empty_handler(SIGXFSZ)?;
            unblock_all();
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
        if !is_repeat && last.is_none_or(|last| last.elapsed() >= REPEAT_WINDOW) {
            last = Some(Instant::now());
            stopper.request(match signal {
                SIGINT => "Ctrl-C",
                other => signal_hook::low_level::signal_name(other).unwrap_or("a signal"),
            });
        }
    }
}

/// For this thread, and for the threads and processes that it starts. A caller may have left signals blocked.
fn unblock_all() {
    // SAFETY: the set is initialised before it is read, and no old mask is asked for.
    unsafe {
        let mut none: libc::sigset_t = mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
