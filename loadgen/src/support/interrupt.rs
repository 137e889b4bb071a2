//! Ctrl-C. It ends the process at once, except while a run has something to report or to clean up.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// The exit status after Ctrl-C.
pub const STATUS: u8 = 130;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static EXIT_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(AtomicBool::new(true)));

/// Takes over Ctrl-C, and the signal that `timeout` and container runtimes send, for this process.
pub fn install() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        // Actions run in this order, so a deferred signal arms the exit for the next one.
        flag::register_conditional_shutdown(signal, STATUS.into(), EXIT_AT_ONCE.clone())
            .and_then(|_| flag::register(signal, EXIT_AT_ONCE.clone()))
            .and_then(|_| flag::register(signal, REQUESTED.clone()))
            .context("cannot handle Ctrl-C")?;
    }
    Ok(())
}

/// From now on, the first Ctrl-C only sets [`requested`]. A second one still ends the process.
pub fn defer() {
    if !requested() {
        EXIT_AT_ONCE.store(false, SeqCst);
    }
}

/// From now on, closing the terminal only sets [`requested`], however many signals that sends.
///
/// `nohup` takes both outputs off the terminal, so under it the signal stays ignored.
pub fn defer_hangup() -> Result<()> {
    #[cfg(unix)]
    {
        use std::io::{IsTerminal, stderr, stdout};

        if stdout().is_terminal() || stderr().is_terminal() {
            flag::register(signal_hook::consts::SIGHUP, REQUESTED.clone()).context("cannot handle a hangup")?;
        }
    }
    Ok(())
}

/// Whether the user has asked to stop.
pub fn requested() -> bool {
    REQUESTED.load(SeqCst)
}
