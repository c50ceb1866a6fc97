//! Help, suggestions, progress and watching.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::channel;
use std::time::Duration;

use crate::support::{Folder, assert_mentions, repository};

#[test]
fn each_commands_help_has_an_example() {
    let folder = Folder::new();
    let help = folder.netkiln("--help");
    let rows = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let commands: Vec<&str> = rows.filter_map(|row| row.split_whitespace().next()).collect();
    assert!(commands.contains(&"build"), "{help}");
    for command in commands.into_iter().filter(|command| *command != "help") {
        let help = folder.netkiln(&format!("{command} --help"));
        assert_mentions(
            help.split_once("\nExample").unwrap_or_default().1,
            &[&format!("netkiln {command}")],
        );
    }
    assert_mentions(&folder.netkiln("completions bash"), &["--depfile"]);
}

#[test]
fn a_mistyped_name_brings_a_suggestion() {
    let folder = Folder::new();
    std::os::unix::fs::symlink(repository().join("tests/formats/cases"), folder.path("cases"))
        .unwrap();
    for (arguments, meant) in [
        ("build digits.onnx -o a.o --shape imgae=1,1,8,8", "image"),
        ("run digits.onnx --input Image=sample.npy", "image"),
        ("build digits.onnx -o a.o --shape image=1,1,8,8 --fetch probabilites", "probabilities"),
        ("build digits.onnx -o a.o --dim bacth=1", "batch"),
        ("build digits.onnx -o a.o --dim batch=1 --pin sofmax=direct", "softmax"),
        ("explain digits.onnx sofmax --dim batch=1", "softmax"),
        (
            "build cases/tensorflow-saved-model/model -o a.o --signature serving-default",
            "serving_default",
        ),
        ("build digits.onnx -o a.o --target aarch64-unkown-linux-gnu", "aarch64-unknown-linux-gnu"),
        ("build digits.onnx -o a.o --target x86_64-pc-windows-gnu --cpu x86_64_v4", "x86-64-v4"),
    ] {
        assert_mentions(&folder.refusal(arguments), &[&format!("did you mean `{meant}`?")]);
    }
    assert!(
        !folder
            .refusal("build digits.onnx -o a.o --dim batch=1 --fetch zzz")
            .contains("did you mean")
    );
}

#[test]
fn progress_is_shown_on_a_terminal_only() {
    let folder = Folder::new();
    // The command waits for its constant until a writer comes to the pipe.
    let build =
        format!("{} build digits.onnx --const image=pipe -o a.o", env!("CARGO_BIN_EXE_netkiln"));
    let seen = "for try in $(seq 600); do grep -qs reading log && break; sleep 0.1; done";
    folder.shell(&format!(
        "mkfifo pipe; ({seen}; cat sample.npy > pipe) & \
         TERM=xterm script -qefc '{build}' log < /dev/null"
    ));
    assert_mentions(&folder.shell("cat log"), &["reading the model"]);
    assert_eq!(folder.shell(&format!("(sleep 1; cat sample.npy > pipe) & {build} 2>&1")), "");
}

struct Watcher(Child);

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn watching_outlasts_a_model_that_is_half_written() {
    let folder = Folder::new();
    let mut command = Command::new(env!("CARGO_BIN_EXE_netkiln"));
    command
        .args("build digits.onnx --dim batch=1 -o out.o --watch".split(' '))
        .current_dir(folder.path(""));
    let mut watcher = Watcher(command.stderr(Stdio::piped()).spawn().unwrap());
    let (messages, (sender, lines)) = (BufReader::new(watcher.0.stderr.take().unwrap()), channel());
    std::thread::spawn(move || messages.lines().try_for_each(|line| sender.send(line.unwrap())));
    let wait_for = |start: &str| {
        while !lines.recv_timeout(Duration::from_secs(120)).unwrap().starts_with(start) {}
    };

    wait_for("built out.o");
    let (mut model, first) = (folder.read("digits.onnx"), folder.read("out.o"));
    folder.write("digits.onnx", &model[..model.len() / 2]);
    wait_for("error: ");
    assert!(folder.read("out.o") == first);

    // Most of the file is weights.
    let middle = model.len() / 2;
    model[middle] ^= 1;
    folder.write("digits.onnx", &model);
    wait_for("built out.o");
    assert!(folder.read("out.o") != first);
}
