//! Builds again whenever a file that the last build read changes.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use netkiln_import::FileRead;

use crate::table::printable;

const POLL: Duration = Duration::from_millis(100);

/// A failure may be a file that is half written. After these waits it is taken to be real, until a
/// file changes.
fn back_off() -> impl Iterator<Item = Duration> {
    (0..6).map(|doublings| POLL * (1 << doublings))
}

pub fn watch(output: &Path, build: impl Fn() -> (Result<()>, Vec<FileRead>)) -> ! {
    let (mut waits, mut last_error) = (back_off(), None);
    loop {
        let (built, files) = build();
        match built {
            Ok(()) => eprintln!("built {}", printable(&output.to_string_lossy())),
            Err(error) => {
                let message = crate::message(&error);
                if last_error.as_ref() != Some(&message) {
                    eprintln!("error: {message}");
                }
                last_error = Some(message);
                if let Some(wait) = waits.next() {
                    sleep(wait);
                    continue;
                }
            }
        }
        while !files.iter().any(FileRead::has_changed) {
            sleep(POLL);
        }
        (waits, last_error) = (back_off(), None);
    }
}
