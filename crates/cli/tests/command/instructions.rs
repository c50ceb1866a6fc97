//! The files in `tests/instructions`. Each is a model, the arguments of `opt` after `// run:`, and
//! checks of what that prints.

use crate::support::Folder;

#[test]
fn plans_and_instructions_are_as_the_files_say() {
    let (folder, mut failures) = (Folder::new(), Vec::new());
    for file in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/instructions")).unwrap()
    {
        let path = file.unwrap().path();
        let text = std::fs::read_to_string(&path).unwrap();
        let arguments = text
            .lines()
            .find_map(|line| line.strip_prefix("// run:"))
            .expect("the file says what to run");
        folder.write("model.kiln", &text);
        let printed = folder.netkiln(&format!("opt model.kiln {arguments}"));
        let checker = filecheck::CheckerBuilder::new().text(&text).unwrap().finish();
        assert!(!checker.is_empty(), "{} checks nothing", path.display());
        if let (false, why) = checker.explain(&printed, filecheck::NO_VARIABLES).unwrap() {
            failures.push(format!("{}:\n{why}", path.display()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
