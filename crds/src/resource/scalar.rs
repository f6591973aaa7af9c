//! Values that may be written as a number or as text. They are kept as written until validation, so that a bad one
//! is reported with its field and never hides the rest of its resource.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const DECIMAL: &str = r"[0-9]+(\.[0-9]{1,3})?";
const CLOCK: &str = r"([0-9]+\.(2[0-3]|[01]?[0-9])|[0-9]+):[0-5]?[0-9](:[0-5]?[0-9](\.[0-9]{1,3})?)?";

macro_rules! scalar {
    ($(#[$doc:meta])* $name:ident, $schema:tt) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub struct $name(Value);

        impl $name {
            /// The value as it was written.
            pub fn text(&self) -> Cow<'_, str> {
                self.0.as_str().map_or_else(|| self.0.to_string().into(), Cow::from)
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

// Int-or-string would refuse an unquoted 1.5, so this schema has no type.
scalar!(
    /// A time span, as a number of seconds or as text.
    Span,
    {
        "x-kubernetes-preserve-unknown-fields": true,
        "pattern": format!("^({DECIMAL}|{CLOCK}|({DECIMAL}(d|h|ms|m|s))+)$"),
        "minimum": 0,
    }
);
scalar!(
    /// A time span that may not be a bare number.
    SpanWithUnit,
    {"type": "string", "pattern": format!("^({CLOCK}|({DECIMAL}(d|h|ms|m|s))+)$")}
);
scalar!(
    /// A number of bytes, or a quantity such as `64Ki`.
    Size,
    {"x-kubernetes-int-or-string": true, "pattern": format!("^{DECIMAL}([KMGT]i|[kMGT])?$"), "minimum": 1}
);
