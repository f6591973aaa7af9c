//! Checks that no files of a crate import each other in a circle.
//!
//! A file imports the file that defines each item which it names. A re-export only passes a name on, so it is followed
//! and not counted. Code under `#[cfg(test)]` is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Attribute, ItemFn, ItemImpl, ItemMod, ItemUse, Macro, UseTree, Visibility};

use crate::repository;

/// A path as it is written, or a module's path from the root of its crate.
type Segments = Vec<String>;

/// What one file says.
#[derive(Default)]
struct Module {
    file: PathBuf,
    /// The modules that it declares, and that have files of their own.
    children: Vec<String>,
    /// The path behind each name that a `use` brings in.
    imports: BTreeMap<String, Segments>,
    /// The paths that it depends on.
    mentions: Vec<Segments>,
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree, is_reexport: bool) {
        let (item, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_reexport);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(path.clone(), tree, is_reexport);
                }
                return;
            }
            UseTree::Name(leaf) => (leaf.ident.to_string(), None),
            UseTree::Rename(leaf) => (leaf.ident.to_string(), Some(leaf.rename.to_string())),
            UseTree::Glob(_) => ("*".into(), None),
        };
        if item != "self" {
            path.push(item);
        }
        if !is_reexport {
            self.mentions.push(path.clone());
        }
        self.imports.insert(name.or(path.last().cloned()).unwrap(), path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.add_use(Vec::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        match &item.content {
            _ if is_for_tests(&item.attrs) => {}
            // Such a file is another suite's, and is checked there.
            _ if item.attrs.iter().any(|attribute| attribute.path().is_ident("path")) => {}
            Some(_) => visit::visit_item_mod(self, item),
            None => self.children.push(item.ident.to_string()),
        }
    }

    fn visit_item_fn(&mut self, item: &ItemFn) {
        if !is_for_tests(&item.attrs) {
            visit::visit_item_fn(self, item);
        }
    }

    fn visit_item_impl(&mut self, item: &ItemImpl) {
        if !is_for_tests(&item.attrs) {
            visit::visit_item_impl(self, item);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// A macro's arguments have no syntax tree, so their text is searched for paths.
    fn visit_macro(&mut self, call: &Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        let paths = words.filter(|word| word.contains("::"));
        self.mentions.extend(paths.map(|path| path.split("::").map(String::from).collect()));
    }
}

/// The modules of one crate, by their paths.
#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn read(root: &Path) -> Self {
        let mut modules = Self::default();
        modules.add(Vec::new(), root, root.parent().unwrap());
        modules
    }

    /// Adds a module, and its children from `folder`.
    fn add(&mut self, path: Segments, file: &Path, folder: &Path) {
        let mut module = Module { file: file.into(), ..Module::default() };
        module.visit_file(&syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap());
        for child in &module.children {
            let folder = folder.join(child);
            let file = [folder.with_extension("rs"), folder.join("mod.rs")].into_iter().find(|file| file.exists());
            self.add(path.iter().chain([child]).cloned().collect(), &file.unwrap(), &folder);
        }
        self.0.insert(path, module);
    }

    /// The module that defines the item at `path`, as that is written in `from`. Other crates' items have none.
    fn definer(&self, from: &[String], path: &[String]) -> Option<Segments> {
        let (first, rest) = path.split_first()?;
        let module = &self.0[from];
        let next = match first.as_str() {
            "crate" => Vec::new(),
            "self" => from.to_vec(),
            "super" => from.split_last()?.1.to_vec(),
            _ if module.children.contains(first) && !rest.is_empty() => from.iter().chain([first]).cloned().collect(),
            _ => {
                // In `use anyhow::anyhow` the path starts with the name that it brings in, and leads to another crate.
                let import = module.imports.get(first)?;
                if import[0] == *first && !module.children.contains(first) {
                    return None;
                }
                return self.definer(from, &[import, rest].concat());
            }
        };
        let name = rest.first()?;
        let inner = &self.0[&next];
        let leads_on = name == "super" || inner.children.contains(name) || inner.imports.contains_key(name);
        if leads_on && name != "*" { self.definer(&next, rest) } else { Some(next) }
    }

    fn imports_of(&self, module: &[String]) -> BTreeSet<Segments> {
        let definers = self.0[module].mentions.iter().filter_map(|path| self.definer(module, path));
        definers.filter(|definer| definer != module).collect()
    }

    /// The files of each circle that a depth-first search finds.
    fn circles(&self) -> Vec<Vec<&Path>> {
        let mut circles = Vec::new();
        let mut seen = BTreeSet::new();
        for module in self.0.keys() {
            self.search(module, &mut Vec::new(), &mut seen, &mut circles);
        }
        circles
    }

    fn search<'a>(
        &'a self,
        module: &Segments,
        trail: &mut Vec<&'a Path>,
        seen: &mut BTreeSet<Segments>,
        circles: &mut Vec<Vec<&'a Path>>,
    ) {
        let file = self.0[module].file.as_path();
        if let Some(start) = trail.iter().position(|earlier| *earlier == file) {
            circles.push(trail[start..].to_vec());
        } else if seen.insert(module.clone()) {
            trail.push(file);
            for import in self.imports_of(module) {
                self.search(&import, trail, seen, circles);
            }
            trail.pop();
        }
    }
}

fn folders_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir())
}

/// The root files of a package's library, programs and test suites.
fn crate_roots(package: &Path) -> Vec<PathBuf> {
    let mut roots = vec![package.join("src/lib.rs"), package.join("src/main.rs")];
    let programs = folders_in(&package.join("src/bin")).chain(folders_in(&package.join("tests")));
    roots.extend(programs.map(|folder| folder.join("main.rs")));
    roots.retain(|root| root.exists());
    roots
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let repository = repository();
    let packages = folders_in(repository).chain(folders_in(&repository.join("libs")));
    let roots: Vec<PathBuf> = packages.flat_map(|package| crate_roots(&package)).collect();
    assert!(roots.contains(&repository.join("libs/queue/src/lib.rs")), "{roots:?}");

    let crates: Vec<Crate> = roots.iter().map(|root| Crate::read(root)).collect();
    let circles: Vec<_> = crates.iter().flat_map(Crate::circles).collect();
    assert!(circles.is_empty(), "in each list a file imports the next, and the last the first: {circles:#?}");
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    let circles_with = |second: &str| {
        let folder = tempfile::tempdir().unwrap();
        let files = [
            ("lib.rs", "mod first; mod second; pub use first::First; pub use second::Second;"),
            ("first.rs", "use crate::Second; pub struct First(Second);"),
            ("second.rs", second),
        ];
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Crate::read(&folder.path().join("lib.rs")).circles().len()
    };
    assert_eq!(circles_with("use std::fmt; pub struct Second;"), 0);
    assert_eq!(circles_with("#[cfg(test)] mod tests { use crate::First; }"), 0);
    for circular in [
        "use crate::First;",
        "use super::first::{self as other}; fn f(_: other::First) {}",
        "use crate::first::*;",
        "fn f(_: Vec<crate::first::First>) {}",
        "fn f() { assert!(crate::First::is_fine()); }",
    ] {
        assert_eq!(circles_with(circular), 1, "{circular}");
    }
}
