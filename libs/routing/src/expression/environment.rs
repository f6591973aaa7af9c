//! The `cel` crate's macros, functions and type names.

use std::sync::{Arc, LazyLock};

use cel::{Context, Env, extensions};

/// CEL without extensions.
pub(super) static STANDARD: LazyLock<Env> = LazyLock::new(Env::stdlib);

/// CEL with the string, list and math extensions.
pub(super) static EXTENDED: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    for extension in [extensions::strings, extensions::lists, extensions::math] {
        environment.add_extension(extension).expect("the extensions declare nothing twice");
    }
    Arc::new(environment)
});

/// A context of [`EXTENDED`] that has no variables.
pub(super) static ROOT_CONTEXT: LazyLock<Context<'static, 'static>> =
    LazyLock::new(|| Context::with_env(EXTENDED.clone()));

/// The first parts of qualified function names, such as `math.abs`.
pub(super) const NAMESPACES: [&str; 6] = ["base64", "json", "lists", "math", "optional", "strings"];

/// The identifiers that stand for types, as in `type(body.id) == string`.
pub(super) const TYPE_NAMES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

/// The function that the `sortBy` macro expands to. It sorts a list by a second list of keys.
pub(super) const SORT_BY_KEYS: &str = "@sortByAssociatedKeys";

/// The name that the user wrote for a function, which differs where a macro expands to it.
pub(super) fn written_name(function: &str) -> &str {
    match function {
        SORT_BY_KEYS => "sortBy",
        "math.@max" => "math.greatest",
        "math.@min" => "math.least",
        other => other,
    }
}
