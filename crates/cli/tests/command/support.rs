//! A scratch folder in which to run the command, and the tools that check what it makes.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Variables of the environment, each with its value.
type Environment = Vec<(&'static str, PathBuf)>;

/// What makes Mesa's software renderer the one Vulkan driver, with the validation layers on if they
/// are installed. Without that driver, a test that needs it is skipped.
pub fn lavapipe() -> Option<Environment> {
    let driver =
        PathBuf::from(format!("/usr/share/vulkan/icd.d/lvp_icd.{}.json", std::env::consts::ARCH));
    if !driver.exists() {
        eprintln!("skipped: there is no {}", driver.display());
        return None;
    }
    let mut environment =
        vec![("VK_ICD_FILENAMES", driver), ("XDG_RUNTIME_DIR", std::env::temp_dir())];
    if Path::new("/usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json").exists() {
        environment.push(("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation".into()));
        environment.push(("VK_LAYER_SETTINGS_PATH", repository().join("tests/gpu")));
    }
    Some(environment)
}

pub struct Folder(tempfile::TempDir, Environment);

impl Folder {
    /// It holds the example's `digits.onnx`, `sample.npy` and `main.c`.
    pub fn new() -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap(), Vec::new());
        for name in ["digits.onnx", "sample.npy", "main.c"] {
            std::fs::copy(repository().join("examples/digits").join(name), folder.path(name))
                .unwrap();
        }
        folder
    }

    /// The same, where the command and scripts have these variables.
    pub fn with(self, environment: Environment) -> Folder {
        Folder(self.0, environment)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// With an empty `PATH`, so that it can lean on no other tool.
    pub fn attempt<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_netkiln"));
        command.envs(self.1.clone());
        command.args(arguments).env("PATH", "").current_dir(self.0.path()).output().unwrap()
    }

    /// The standard output of a command that must succeed.
    pub fn netkiln(&self, arguments: &str) -> String {
        succeeded(arguments, self.attempt(arguments.split_whitespace()))
    }

    /// The message of a command that must be refused.
    pub fn refusal(&self, arguments: &str) -> String {
        let output = self.attempt(arguments.split_whitespace());
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (output.status.code(), &output.stdout[..]),
            (Some(1), &b""[..]),
            "{arguments}: {message}"
        );
        message
    }

    /// The status and the messages of a command that has 1 GB of memory, 20 s of CPU time and 32 MB
    /// for each file.
    pub fn capped(&self, arguments: &str) -> (Option<i32>, String) {
        let caps = "ulimit -v 1000000; ulimit -t 20; ulimit -f 65536";
        let script = format!("{caps}; exec '{}' {arguments}", env!("CARGO_BIN_EXE_netkiln"));
        let output =
            Command::new("sh").args(["-c", &script]).current_dir(self.0.path()).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    }

    #[track_caller]
    pub fn assert_refuses(&self, model: impl AsRef<[u8]>, words: &[&str]) {
        self.write("model", model);
        let (status, message) = self.capped("build model -o libm.so");
        assert_eq!(status, Some(1), "{words:?}: {message}");
        assert_mentions(&message, words);
    }

    #[track_caller]
    pub fn assert_builds(&self, model: impl AsRef<[u8]>, options: &str) {
        self.write("model", model);
        assert_eq!(
            self.capped(&format!("build model -o libm.so {options}")),
            (Some(0), String::new())
        );
    }

    pub fn shell(&self, script: &str) -> String {
        succeeded(
            script,
            Command::new("sh")
                .args(["-ec", script])
                .envs(self.1.clone())
                .current_dir(self.0.path())
                .output()
                .unwrap(),
        )
    }
}

fn succeeded(what: &str, output: Output) -> String {
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success(),
        "{what}: {}\n{text}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    text
}

/// A `.npy` file, from the fields of its header and its data.
pub fn npy(descr: &str, fortran_order: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran_order { "True" } else { "False" };
    let header = format!(
        "{:117}\n",
        format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}")
    );
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

/// A `.npz` file of one array.
pub fn write_npz(folder: &Folder, file: &str, name: &str, array: &[u8]) {
    let mut archive = zip::ZipWriter::new(std::fs::File::create(folder.path(file)).unwrap());
    archive.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(array).unwrap();
    archive.finish().unwrap();
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "expected all of {words:?} in:\n{text}");
}
