//! Suspending a thread at an arbitrary instruction, as the scheduler may, and for as long as a test likes.
//!
//! The thread gets a signal, whose handler reports on a socket and then blocks until the test answers. The system
//! allocator has locks of its own, which the guarantees leave out, so a thread is never suspended while it allocates.

#![allow(unsafe_code, reason = "the standard library has no signals")]

use std::cell::OnceCell;
use std::io::{Read, Write};
use std::os::unix::{net::UnixStream, thread::JoinHandleExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::heap;

thread_local!(static HANDLER_SOCKET: OnceCell<UnixStream> = const { OnceCell::new() });

/// It only reads thread-locals that exist already and makes system calls, which is safe in a signal handler.
extern "C" fn wait_to_be_resumed(_signal: libc::c_int) {
    HANDLER_SOCKET.with(|socket| {
        let mut socket = socket.get().expect("the thread has started");
        let is_suspended = !heap::is_in_allocator();
        // An error means that the test has failed and dropped its socket.
        if socket.write_all(&[is_suspended.into()]).is_ok() && is_suspended {
            let _ = socket.read_exact(&mut [0]);
        }
    });
}

/// A thread that repeats one step, and that can be suspended anywhere in it.
pub struct Suspendable {
    thread: JoinHandle<()>,
    socket: UnixStream,
    steps_done: Arc<AtomicU64>,
}

impl Suspendable {
    /// Starts a thread that calls `step` until that returns `false`.
    pub fn spawn(mut step: impl FnMut() -> bool + Send + 'static) -> Self {
        // SAFETY: the handler is safe to run at any point of a thread that has been started here, and no other thread
        // is sent the signal.
        let previous = unsafe { libc::signal(libc::SIGUSR1, wait_to_be_resumed as *const () as libc::sighandler_t) };
        assert_ne!(previous, libc::SIG_ERR);
        let (socket, handler_socket) = UnixStream::pair().unwrap();
        let steps_done = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&steps_done);
        let thread = thread::spawn(move || {
            HANDLER_SOCKET.with(|socket| socket.set(handler_socket)).unwrap();
            while step() {
                counter.fetch_add(1, Relaxed);
            }
        });
        Self { thread, socket, steps_done }
    }

    /// Suspends the thread wherever it happens to be, runs `work`, and lets the thread finish at least one more step.
    pub fn while_suspended(&mut self, work: impl FnOnce()) {
        // A thread's first call on the engine may take a mutex.
        self.wait_for_step_after(0);
        while !self.try_suspend() {
            self.let_run();
        }
        let steps_done = self.steps_done.load(Relaxed);
        work();
        self.socket.write_all(&[0]).unwrap();
        self.wait_for_step_after(steps_done);
    }

    /// Waits until a step has returned `false`.
    pub fn join(self) {
        self.thread.join().unwrap();
    }

    fn try_suspend(&mut self) -> bool {
        // SAFETY: the handle has not been joined, so it names a thread.
        assert_eq!(unsafe { libc::pthread_kill(self.thread.as_pthread_t(), libc::SIGUSR1) }, 0);
        let mut is_suspended = [0];
        self.socket.read_exact(&mut is_suspended).unwrap();
        is_suspended == [1]
    }

    fn wait_for_step_after(&self, steps_done: u64) {
        while self.steps_done.load(Relaxed) == steps_done {
            self.let_run();
        }
    }

    /// Sleeps rather than yields, because on a shared core only a timer interrupts the thread at an arbitrary point.
    fn let_run(&self) {
        assert!(!self.thread.is_finished(), "the thread has ended early");
        thread::sleep(Duration::from_micros(20));
    }
}
