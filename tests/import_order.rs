//! A folder of `src/` imports only from the rows above its own in ARCHITECTURE.md.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

fn sources(dir: &Path) -> Vec<PathBuf> {
    let entries = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn folders_import_only_from_rows_above() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let architecture = fs::read_to_string(root.join("ARCHITECTURE.md")).unwrap();
    let table = architecture
        .lines()
        .skip_while(|line| !line.starts_with("| Folders"))
        .take_while(|line| line.starts_with('|'));
    let mut rows = HashMap::from([("testing", 0)]);
    for (row, line) in table.enumerate() {
        rows.extend(
            line.split('|').nth(1).unwrap().split('`').skip(1).step_by(2).map(|folder| (folder, row)),
        );
    }

    let mut imports = 0;
    for folder in
        root.join("src").read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir())
    {
        let own = folder.file_name().unwrap().to_str().unwrap();
        let own_row = rows.get(own).unwrap_or_else(|| panic!("ARCHITECTURE.md does not list {own}"));
        for file in sources(&folder) {
            for path in fs::read_to_string(&file).unwrap().split("crate::").skip(1) {
                let imported = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                assert!(
                    imported == own || rows.get(imported).is_some_and(|row| row < own_row),
                    "{file:?} imports {imported:?}"
                );
                imports += 1;
            }
        }
    }
    assert!(imports > 100);
}
