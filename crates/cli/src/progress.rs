//! A sign of life during long work, on a terminal only.

use std::io::IsTerminal;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressIterator, ProgressStyle};

/// Work that ends sooner shows nothing.
const TICK: Duration = Duration::from_millis(250);

/// Does `work`, which must print nothing, with a line on standard error that is gone again
/// afterwards.
pub fn during<T>(task: &'static str, work: impl FnOnce() -> T) -> T {
    if !std::io::stderr().is_terminal() {
        return work();
    }
    thread::scope(|scope| {
        let (_working, ended) = channel::<()>();
        scope.spawn(move || {
            let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}")
                .expect("the template is valid");
            let line = ProgressBar::new_spinner().with_style(style).with_message(task);
            let line = line.with_finish(ProgressFinish::AndClear);
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                line.tick();
            }
        });
        work()
    })
}

/// The items, with a bar that fills as they are taken.
pub fn through<'a, T>(task: &'static str, items: &'a [T]) -> impl Iterator<Item = &'a T> {
    let style = ProgressStyle::with_template("{msg:12} {bar:40} {pos}/{len}")
        .expect("the template is valid");
    items
        .iter()
        .progress_with(ProgressBar::new(items.len() as u64).with_style(style).with_message(task))
}
