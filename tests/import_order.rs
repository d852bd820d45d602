//! Holds the imports in `src/` to the layering that ARCHITECTURE.md describes.
//!
//! A folder imports only from the rows above its own in the table of modules. Within `api` and `broker`, no files import
//! each other in a circle either.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// A module's path from the crate's root, such as `["api", "log", "fetch"]`.
type Module = Vec<String>;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn sources(dir: &Path) -> Vec<PathBuf> {
    let entries = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// The code of each file in one folder of `src/`, without comment lines and without a test module at its end.
fn modules_of(folder: &str) -> BTreeMap<Module, String> {
    let read = |file: PathBuf| {
        let path = file.strip_prefix(root().join("src")).unwrap().with_extension("");
        let module = path.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod");
        // A path in `pub(in ...)` says who may see an item, and imports nothing.
        let text = fs::read_to_string(&file).unwrap().replace("pub(in crate::", "pub(in ");
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        (
            module.collect(),
            lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
        )
    };
    sources(&root().join("src").join(folder)).into_iter().map(read).collect()
}

/// The other files among `modules` that the code of `importer` names by a path, in a `use` or anywhere else.
fn imports(importer: &Module, modules: &BTreeMap<Module, String>) -> BTreeSet<Module> {
    let paths = Regex::new(r"\b((?:crate|super|self)::(?:\w+::)*)(\w+|\*|\{[^;]*\})").unwrap();
    let mut imported = BTreeSet::new();
    for path in paths.captures_iter(&modules[importer]) {
        for leaf in path[2].trim_matches(['{', '}']).split(',').map(str::trim).filter(|leaf| !leaf.is_empty())
        {
            let mut target = importer.clone();
            for part in path[1].split("::").chain(leaf.split("::")) {
                match part {
                    "crate" => target.clear(),
                    "super" => drop(target.pop()),
                    "self" | "" => {}
                    name => target.push(name.into()),
                }
            }
            // The file is the longest start of the path that is a module. The rest names something inside it.
            let starts = (1..=target.len()).rev().map(|len| target[..len].to_vec());
            imported.extend(starts.into_iter().find(|start| modules.contains_key(start)));
        }
    }
    imported.remove(importer);
    imported
}

/// The files that are on a circle of imports, or that import one. It is empty if there is no circle.
fn entangled(modules: &BTreeMap<Module, String>) -> Vec<String> {
    let mut left: BTreeMap<_, _> = modules.keys().map(|module| (module, imports(module, modules))).collect();
    while let Some(free) =
        left.iter().find(|(_, imported)| imported.iter().all(|other| !left.contains_key(other)))
    {
        let free = *free.0;
        left.remove(free);
    }
    left.keys().map(|module| module.join("::")).collect()
}

#[test]
fn folders_import_only_from_rows_above() {
    let architecture = fs::read_to_string(root().join("ARCHITECTURE.md")).unwrap();
    let table = architecture
        .lines()
        .skip_while(|line| !line.starts_with("| Folders"))
        .take_while(|line| line.starts_with('|'));
    let mut rows = HashMap::from([("testing", 0)]);
    for (row, line) in table.enumerate() {
        let folders = line.split('|').nth(1).unwrap().split('`').skip(1).step_by(2);
        rows.extend(folders.map(|folder| (folder, row)));
    }

    let mut imports = 0;
    let entries = root().join("src").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for folder in entries.filter(|path| path.is_dir()) {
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

#[test]
fn no_files_of_api_or_broker_import_each_other_in_a_circle() {
    for folder in ["api", "broker"] {
        let modules = modules_of(folder);
        assert!(modules.keys().map(|module| imports(module, &modules).len()).sum::<usize>() > modules.len());
        assert_eq!(entangled(&modules), [""; 0], "these files are on a circle of imports, or import one");
    }
}

#[test]
fn a_circle_is_found_however_its_imports_are_spelled() {
    let module = |path: &str, code: &str| (path.split("::").map(String::from).collect(), code.to_owned());
    let mut modules = BTreeMap::from([
        module("api::call", "use super::{info::Info,\n    table::APIS};"),
        module("api::info", "use crate::types::Id;"),
        module("api::table", "const APIS: [Api; 1] = [crate::api::log::fetch::API];"),
        module("api::log::fetch", "use super::super::call::*;"),
    ]);
    assert_eq!(entangled(&modules), ["api::call", "api::log::fetch", "api::table"]);
    modules.extend([module("api::call", "use super::info::Info;")]);
    assert_eq!(entangled(&modules), [""; 0]);
}

/// A method that one file adds to another file's type can be called with no import, which would hide a circle.
#[test]
fn no_file_of_api_adds_methods_to_a_type_of_another_file() {
    let inherent_impl = Regex::new(r"(?m)^impl(?:<[^>]*>)? (\w+)(?:<[^>]*>)? \{").unwrap();
    let mut checked = 0;
    for (module, code) in
        modules_of("api").into_iter().filter(|(module, _)| !module.contains(&"tests".into()))
    {
        for name in inherent_impl.captures_iter(&code).map(|found| found[1].to_owned()) {
            let definition = Regex::new(&format!(r"\b(struct|enum) {name}\b")).unwrap();
            assert!(definition.is_match(&code), "{} adds methods to {name}", module.join("::"));
            checked += 1;
        }
    }
    assert!(checked >= 3);
}

#[test]
fn no_handler_can_reach_the_whole_node() {
    let modules = modules_of("api").into_iter();
    let is_test_code = |module: &Module| module.iter().any(|part| part == "tests" || part == "fuzzing");
    let holders = modules.filter(|(module, code)| code.contains("BrokerServer") && !is_test_code(module));
    assert_eq!(holders.map(|(module, _)| module.join("::")).collect::<Vec<_>>(), ["api::dispatch"]);
}
