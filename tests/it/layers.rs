//! The map in `docs/architecture.md` is true.

use std::collections::HashMap;
use std::path::Path;

#[test]
fn imports_point_down_the_map() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let rows = page.split("\n## ").nth(1).unwrap().lines().filter_map(|line| line.split('|').nth(2));
    let depths: HashMap<&str, usize> = rows
        .enumerate()
        .flat_map(|(depth, row)| row.split('`').skip(1).step_by(2).map(move |name| (name, depth)))
        .collect();
    for file in walkdir::WalkDir::new(root.join("src")).into_iter().map(|entry| entry.unwrap().into_path()) {
        let top = Path::new(file.strip_prefix(root.join("src")).unwrap().iter().next().unwrap_or_default());
        let module = top.file_stem().unwrap_or_default().to_str().unwrap();
        if file.extension().is_none_or(|extension| extension != "rs") || ["lib", "main"].contains(&module) {
            continue;
        }
        let source = std::fs::read_to_string(&file).unwrap();
        for path in source.split("#[cfg(test)]\nmod").next().unwrap().split("crate::").skip(1) {
            let end = if path.starts_with('{') {
                path.find('}')
            } else {
                path.find(|c: char| !c.is_alphabetic() && c != '_')
            };
            for used in path[..end.unwrap()].split(['{', ',', ' ']).filter(|name| depths.contains_key(name)) {
                assert!(depths[used] >= depths[module], "{} imports {used}", file.display());
            }
        }
    }
}
