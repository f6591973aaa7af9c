//! Every function and macro that an expression may call. `docs/reference/expressions.md` lists the same ones.

use std::sync::LazyLock;

use super::functions::Style;
use super::types::Type;

/// CEL's standard functions.
///
/// A method is written `receiver.name(parameters)`. A parameter's type may be `any`, `number`, or several joined by
/// `|`. A last parameter that ends in `?` may be left out.
const STANDARD: &[&str] = &[
    "size(string|bytes|list|map) -> int",
    "string|bytes|list|map.size() -> int",
    "string.contains(string) -> bool",
    "string.startsWith(string) -> bool",
    "string.endsWith(string) -> bool",
    "string.matches(string) -> bool",
    "matches(string, string) -> bool",
    "bool(bool|string) -> bool",
    "bytes(bytes|string) -> bytes",
    "double(number|string) -> double",
    "int(number|string|timestamp) -> int",
    "uint(number|string) -> uint",
    "string(number|string|bool|bytes|timestamp|duration) -> string",
    "duration(duration|string) -> duration",
    "timestamp(timestamp|string|int) -> timestamp",
    "type(any) -> type",
    "dyn(any) -> any",
    "timestamp.getFullYear(string?) -> int",
    "timestamp.getMonth(string?) -> int",
    "timestamp.getDate(string?) -> int",
    "timestamp.getDayOfMonth(string?) -> int",
    "timestamp.getDayOfWeek(string?) -> int",
    "timestamp.getDayOfYear(string?) -> int",
    "timestamp.getHours(string?) -> int",
    "timestamp.getMinutes(string?) -> int",
    "timestamp.getSeconds(string?) -> int",
    "timestamp.getMilliseconds(string?) -> int",
    "duration.getHours() -> int",
    "duration.getMinutes() -> int",
    "duration.getSeconds() -> int",
    "duration.getMilliseconds() -> int",
    "optional.hasValue() -> bool",
    "optional.value() -> any",
    "optional.or(optional) -> optional",
    "optional.orValue(any) -> any",
];

/// The methods of CEL's extensions.
const EXTENSION_METHODS: &[&str] = &[
    "string.charAt(int) -> string",
    "string.format(list) -> string",
    "string.indexOf(string, int?) -> int",
    "string.lastIndexOf(string, int?) -> int",
    "string.lowerAscii() -> string",
    "string.upperAscii() -> string",
    "string.replace(string, string, int?) -> string",
    "string.reverse() -> string",
    "string.split(string, int?) -> list",
    "string.substring(int, int?) -> string",
    "string.trim() -> string",
    "list.distinct() -> list",
    "list.flatten(int?) -> list",
    "list.join(string?) -> string",
    "list.reverse() -> list",
    "list.slice(int, int) -> list",
    "list.sort() -> list",
    "list.@sortByAssociatedKeys(list) -> list",
];

/// The extensions' functions with qualified names. Here the dot is a part of the name.
const QUALIFIED: &[&str] = &[
    "base64.encode(bytes|string) -> string",
    "base64.decode(string) -> bytes",
    "json.encode(any) -> string",
    "json.decode(bytes|string) -> any",
    "xml(string, any?) -> any",
    "strings.quote(string) -> string",
    "lists.range(int) -> list",
    "math.@max(number|list, number?) -> any",
    "math.@min(number|list, number?) -> any",
    "math.abs(number) -> any",
    "math.sign(number) -> any",
    "math.sqrt(number) -> double",
    "math.ceil(number) -> double",
    "math.floor(number) -> double",
    "math.round(number) -> double",
    "math.trunc(number) -> double",
    "math.isFinite(number) -> bool",
    "math.isInf(number) -> bool",
    "math.isNaN(number) -> bool",
    "math.bitAnd(int|uint, int|uint) -> any",
    "math.bitOr(int|uint, int|uint) -> any",
    "math.bitXor(int|uint, int|uint) -> any",
    "math.bitNot(int|uint) -> any",
    "math.bitShiftLeft(int|uint, int) -> any",
    "math.bitShiftRight(int|uint, int) -> any",
    "optional.none() -> optional",
    "optional.of(any) -> optional",
    "optional.ofNonZeroValue(any) -> optional",
];

/// Each macro, with how it is written. The parser leaves a macro as a call only if it is written in another way.
pub(super) const MACROS: [(&str, &str); 12] = [
    ("has", "has(map.key)"),
    ("all", "list.all(x, condition)"),
    ("exists", "list.exists(x, condition)"),
    ("exists_one", "list.exists_one(x, condition)"),
    ("existsOne", "list.existsOne(x, condition)"),
    ("filter", "list.filter(x, condition)"),
    ("map", "list.map(x, value)"),
    ("sortBy", "list.sortBy(x, key)"),
    ("optMap", "optional.optMap(x, value)"),
    ("optFlatMap", "optional.optFlatMap(x, optional)"),
    ("math.greatest", "math.greatest(number, ...)"),
    ("math.least", "math.least(number, ...)"),
];

/// The signatures of all functions.
pub(super) static SIGNATURES: LazyLock<Vec<Signature>> = LazyLock::new(|| {
    let with_receivers = STANDARD.iter().chain(EXTENSION_METHODS).map(|line| Signature::new(line).with_receiver());
    with_receivers.chain(QUALIFIED.iter().map(|line| Signature::new(line))).collect()
});

/// One way to call a function.
pub(super) struct Signature {
    pub name: &'static str,
    pub style: Style,
    /// A method's receiver is the first parameter.
    pub parameters: Vec<&'static str>,
    pub result: Type,
    /// The signature without its result, to show in messages.
    pub usage: &'static str,
}

impl Signature {
    fn new(line: &'static str) -> Self {
        let (usage, result) = line.split_once(" -> ").expect("a signature has a result");
        let (name, parameters) = usage.trim_end_matches(')').split_once('(').expect("a signature has parameters");
        let parameters = parameters.split_terminator(", ").collect();
        Self { name, style: Style::Global, parameters, result: Type::named(result), usage }
    }

    /// Takes what stands before a dot in the name as the type of a receiver.
    fn with_receiver(mut self) -> Self {
        if let Some((receiver, name)) = self.name.split_once('.') {
            self.parameters.insert(0, receiver);
            self.name = name;
            self.style = Style::Method;
        }
        self
    }

    /// Whether a call in this style, with arguments of these types, can work.
    pub(super) fn accepts(&self, style: Style, arguments: &[Type]) -> bool {
        let required = self.parameters.iter().filter(|parameter| !parameter.ends_with('?')).count();
        style == self.style
            && (required..=self.parameters.len()).contains(&arguments.len())
            && self.parameters.iter().zip(arguments).all(|(parameter, &argument)| fits(parameter, argument))
    }
}

fn fits(parameter: &str, argument: Type) -> bool {
    parameter.trim_end_matches('?').split('|').any(|name| match name {
        "number" => argument == Type::Any || argument.is_number(),
        _ => argument.may_be(Type::named(name)),
    })
}
