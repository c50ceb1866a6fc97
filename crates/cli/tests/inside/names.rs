//! Names from a model stay text in all that is written.

use crate::support::{Folder, assert_mentions};
use crate::{json, text_of};

/// Markup of each language, line breaks, and what commands or reorders a terminal.
const NAME: &str =
    "</title><script>\"'&amp;\\N\n@enduml\n!include x %date() **b** \u{1b}[2J\u{9b}\u{202e}\0é";

fn hostile() -> Folder {
    let (folder, name) = (Folder::new(), format!("{NAME:?}"));
    let model = format!(
        "kiln 1\ninput %x {name}: f32[8]\n%y = tanh %x from {name} {name}\noutput {name} = %y\n"
    );
    folder.write("net.kiln", model);
    folder
}

fn assert_inert(text: &str) {
    let is_live = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
    assert!(!text.contains(is_live) && !text.contains("\n!include"), "{text:?}");
}

#[test]
fn in_a_terminal_and_in_json() {
    let folder = hostile();
    for command in
        ["inspect net.kiln", "explain net.kiln", "verify net.kiln", "profile net.kiln --seconds 0"]
    {
        let text = folder.netkiln(command);
        assert_inert(&text);
        assert_mentions(&text, &["\\u{1b}[2J"]);
        assert_inert(&folder.netkiln(&format!("{command} --json")));
    }
    assert_eq!(json(&folder, "explain net.kiln")["kernels"][0]["nodes"][0], NAME);
}

#[test]
fn in_listings_and_debug_information() {
    let folder = hostile();
    folder.netkiln("build net.kiln -g -o libnet.so");
    assert_inert(&text_of(&folder, "libnet.so.listing"));
    assert_mentions(&folder.shell("llvm-dwarfdump-19 --verify libnet.so"), &["No errors"]);
    let symbolize = format!(
        "symbolize libnet.so {}",
        folder.shell("nm -C libnet.so | grep -m1 '::.*::map_' | cut -d' ' -f1")
    );
    assert_inert(&folder.netkiln(&symbolize));
    assert_eq!(json(&folder, &symbolize)["addresses"][0]["layer"], NAME);
}

#[test]
fn in_pictures_and_pages() {
    let folder = hostile();
    for file in ["g.svg", "g.dot", "g.puml"] {
        folder.netkiln(&format!("inspect net.kiln --draw {file}"));
        assert_inert(&text_of(&folder, file));
    }
    // An XML parser finds the name as text, in our SVG and in what Graphviz makes of our DOT.
    let read = "python3 -c 'import sys, xml.etree.ElementTree as t; \
        print(*t.parse(sys.stdin).getroot().itertext())'";
    for source in ["cat g.svg", "dot -Tsvg g.dot"] {
        assert_mentions(
            &folder.shell(&format!("{source} | {read}")),
            &["</title><script>\"'&amp;\\N\\n@enduml"],
        );
    }
    let uml = text_of(&folder, "g.puml");
    assert_eq!(
        (uml.lines().count(), uml.matches('"').count(), uml.matches('@').count()),
        (7, 6, 2)
    );
    assert!(!uml.contains(['<', '%', '*', '!']) && !uml.contains("&#92;"), "{uml}");

    folder.netkiln("profile net.kiln --seconds 0 --html page.html");
    let page = text_of(&folder, "page.html");
    assert_inert(&page);
    assert!(
        !page.contains("<script")
            && page.contains("&lt;/title&gt;&lt;script&gt;&quot;&#39;&amp;amp;")
    );
}
