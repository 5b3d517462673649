//! Ctrl-C, SIGTERM and a closed terminal, as a request to save and stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use std::{io, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::terminal;

/// A signal that comes this soon after the first is its echo: `timeout` sends two, and so does a nervous finger.
const ECHO: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Signals {
    pub stop: Arc<AtomicBool>,
    number: Arc<AtomicUsize>,
    is_listening: AtomicBool,
}

impl Signals {
    /// From now on a signal sets `stop`, and a later one ends the process at once.
    pub fn listen(&self) -> io::Result<()> {
        if self.is_listening.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let is_fatal = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, is_fatal.clone())?;
            self.stop_at(signal)?;
        }
        // A terminal that closes can send several, and none of them is the user's impatience.
        #[cfg(unix)]
        if !is_ignored(libc::SIGHUP) {
            self.stop_at(libc::SIGHUP)?;
        }
        let stop = self.stop.clone();
        thread::spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                thread::sleep(Duration::from_millis(100));
            }
            terminal::note("saving after this step; interrupt again to quit without saving");
            thread::sleep(ECHO);
            is_fatal.store(true, Ordering::Relaxed);
        });
        Ok(())
    }

    fn stop_at(&self, signal: i32) -> io::Result<()> {
        flag::register_usize(signal, self.number.clone(), signal as usize)?;
        flag::register(signal, self.stop.clone()).map(drop)
    }

    /// The exit status that shells give a process which the signal has ended. If it was another rank that got one, this
    /// ends as by SIGTERM.
    pub fn status(&self) -> u8 {
        match self.number.load(Ordering::SeqCst) {
            0 => 128 + SIGTERM as u8,
            number => 128 + number as u8,
        }
    }
}

/// Whether the process was started with `signal` ignored, as `nohup` starts it so that it outlives its terminal.
#[cfg(unix)]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`. With no new action, the call only writes the present one into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
