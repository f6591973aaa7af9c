//! The `OTEL_*` variables that the OpenTelemetry crates do not read or check by themselves.
//!
//! As the specification says, a name may be in any case, and a value that means nothing is logged and ignored. A value
//! that asks for something which the hub lacks, such as `grpc`, leaves traces off.

use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry_sdk::trace::Sampler;
use percent_encoding::percent_decode_str;
use tracing::warn;
use url::Url;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// What a timeout of 0 stands for, which is to be no limit.
const MAX_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);

// The values that the specification defines.
const EXPORTERS: &[&str] = &["otlp", "none", "zipkin", "console", "logging", "otlp/stdout"];
const PROTOCOLS: &[&str] = &["http/protobuf", "http/json", "grpc"];
const PROPAGATORS: &[&str] = &["tracecontext", "baggage", "b3", "b3multi", "jaeger", "xray", "ottrace", "none"];

/// Why traces cannot be exported. No variant repeats a URL or a header, since those may hold a credential.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    #[error("{name} must be {expected}")]
    Invalid { name: String, expected: &'static str },
    #[error("cannot read the file in {name}: {cause}")]
    File { name: String, cause: std::io::Error },
    #[error("cannot make the client for the collector: {0:?}")]
    Client(#[from] reqwest::Error),
    #[error(transparent)]
    Exporter(#[from] opentelemetry_otlp::ExporterBuildError),
}

/// How the collector is reached.
#[derive(Debug, PartialEq)]
pub(crate) struct Collector {
    pub timeout: Duration,
    /// The certificates to trust in place of the system's, in PEM.
    pub authorities: Option<Vec<u8>>,
    /// A client certificate and its key, in PEM.
    pub identity: Option<Vec<u8>>,
}

/// A variable that is set and not empty.
struct Variable {
    name: String,
    value: String,
}

impl Variable {
    fn find(name: &str, lookup: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let value = lookup(name).filter(|value| !value.is_empty())?;
        Some(Self { name: name.into(), value })
    }

    fn invalid(self, expected: &'static str) -> SetupError {
        SetupError::Invalid { name: self.name, expected }
    }

    fn ignore(&self) {
        warn!(variable = self.name, "ignoring a value that is not understood");
    }

    /// Keeps the `known` names in a list that is separated by commas. With none, the variable counts as not set.
    fn choices(self, known: &[&str]) -> Option<Self> {
        let lowercase = self.value.to_ascii_lowercase();
        let (kept, unknown): (Vec<_>, Vec<_>) =
            lowercase.split(',').map(str::trim).partition(|name| known.contains(name));
        if !unknown.is_empty() {
            self.ignore();
        }
        (!kept.is_empty()).then(|| Self { value: kept.join(","), ..self })
    }

    fn has(&self, choice: &str) -> bool {
        self.value.split(',').any(|name| name == choice)
    }

    /// The value, if it is a number that `fits`.
    fn number<T: std::str::FromStr>(self, fits: impl Fn(&T) -> bool) -> Option<T> {
        let number = self.value.trim().parse().ok().filter(fits);
        if number.is_none() {
            self.ignore();
        }
        number
    }

    fn read_file(self) -> Result<Vec<u8>, SetupError> {
        std::fs::read(&self.value).map_err(|cause| SetupError::File { name: self.name, cause })
    }
}

/// The collector that the variables describe, or nothing if traces are off. `lookup` gives a variable's value.
pub(crate) fn collector(lookup: impl Fn(&str) -> Option<String>) -> Result<Option<Collector>, SetupError> {
    let variable = |name: &str| Variable::find(name, &lookup);
    // The variable for traces alone overrides the one for all signals.
    let option = |name: &str| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };

    if variable("OTEL_SDK_DISABLED").is_some_and(|disabled| disabled.value.eq_ignore_ascii_case("true")) {
        return Ok(None);
    }
    let endpoint = option("ENDPOINT");
    match variable("OTEL_TRACES_EXPORTER").and_then(|list| list.choices(EXPORTERS)) {
        // With no endpoint, the exporter takes the specification's default.
        Some(exporters) if exporters.has("otlp") => {}
        Some(exporters) if exporters.has("none") => return Ok(None),
        _ if endpoint.is_none() => return Ok(None),
        Some(exporters) => return Err(exporters.invalid("otlp or none")),
        None => {}
    }
    if let Some(endpoint) = endpoint.filter(|endpoint| !is_http_url(&endpoint.value)) {
        return Err(endpoint.invalid("an http or https URL, such as http://collector:4318"));
    }
    let protocol = option("PROTOCOL").and_then(|protocol| protocol.choices(PROTOCOLS));
    if let Some(protocol) = protocol.filter(|protocol| !protocol.has("http/protobuf")) {
        return Err(protocol.invalid("http/protobuf, which a collector takes on port 4318"));
    }
    let propagators = variable("OTEL_PROPAGATORS").and_then(|list| list.choices(PROPAGATORS));
    if let Some(propagators) = propagators.filter(|list| !list.has("tracecontext")) {
        return Err(propagators.invalid("a list that has tracecontext"));
    }
    let timeout = match option("TIMEOUT").and_then(|timeout| timeout.number(|_| true)) {
        None => DEFAULT_TIMEOUT,
        Some(0) => MAX_TIMEOUT,
        Some(millis) => Duration::from_millis(millis).min(MAX_TIMEOUT),
    };
    let identity = match (option("CLIENT_CERTIFICATE"), option("CLIENT_KEY")) {
        (Some(certificate), Some(key)) => Some([certificate.read_file()?, key.read_file()?].join(&b'\n')),
        (Some(alone), None) | (None, Some(alone)) => return Err(alone.invalid("one of a certificate and its key")),
        (None, None) => None,
    };
    let authorities = option("CERTIFICATE").map(Variable::read_file).transpose()?;
    Ok(Some(Collector { timeout, authorities, identity }))
}

fn is_http_url(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) && text.parse::<http::Uri>().is_ok()
}

/// The sampler that the variables name. The SDK would take its name only in lower case.
pub(crate) fn sampler(lookup: impl Fn(&str) -> Option<String>) -> Sampler {
    let default = Sampler::ParentBased(Box::new(Sampler::AlwaysOn));
    let Some(variable) = Variable::find("OTEL_TRACES_SAMPLER", &lookup) else { return default };
    let name = variable.value.trim().to_ascii_lowercase();
    let root_name = name.strip_prefix("parentbased_");
    let root = match root_name.unwrap_or(&name) {
        "always_on" => Sampler::AlwaysOn,
        "always_off" => Sampler::AlwaysOff,
        "traceidratio" => {
            let argument = Variable::find("OTEL_TRACES_SAMPLER_ARG", &lookup);
            let ratio = argument.and_then(|ratio| ratio.number(|ratio| (0.0..=1.0).contains(ratio)));
            Sampler::TraceIdRatioBased(ratio.unwrap_or(1.0))
        }
        _ => {
            variable.ignore();
            return default;
        }
    };
    if root_name.is_some() { Sampler::ParentBased(Box::new(root)) } else { root }
}

/// The attributes that the variables give this process. The SDK would leave their values percent-encoded.
pub(crate) fn resource_attributes(lookup: impl Fn(&str) -> Option<String>) -> Vec<KeyValue> {
    let list = lookup("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    let mut attributes = Vec::new();
    for (key, value) in list.split(',').filter_map(|pair| pair.split_once('=')) {
        let value = percent_decode_str(value.trim()).decode_utf8_lossy().into_owned();
        attributes.push(KeyValue::new(key.trim().to_owned(), value));
    }
    let service = Variable::find("OTEL_SERVICE_NAME", &lookup);
    attributes.extend(service.map(|name| KeyValue::new("service.name", name.value)));
    attributes
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector:4318");

    fn read(variables: &[(&str, &str)]) -> Result<Option<Collector>, String> {
        let lookup = |name: &str| variables.iter().rfind(|(key, _)| *key == name).map(|(_, value)| (*value).into());
        collector(lookup).map_err(|error| error.to_string())
    }

    #[test]
    fn traces_are_on_only_with_an_endpoint_or_an_exporter_and_nothing_that_turns_them_off() {
        assert!(read(&[ENDPOINT]).unwrap().is_some());
        assert!(read(&[("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "https://collector/v1/traces")]).unwrap().is_some());
        assert!(read(&[("OTEL_TRACES_EXPORTER", "otlp")]).unwrap().is_some());
        assert_eq!(read(&[("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]), Ok(None));
        for off in [(ENDPOINT.0, ""), ("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "None")] {
            assert_eq!(read(&[ENDPOINT, off]), Ok(None), "{off:?}");
        }
    }

    #[test]
    fn the_variable_for_traces_overrides_the_general_one() {
        let timeouts = [ENDPOINT, ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "250"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "9")];
        assert_eq!(read(&timeouts).unwrap().unwrap().timeout, Duration::from_millis(250));
    }

    #[test]
    fn names_are_in_any_case_and_a_value_that_means_nothing_is_ignored() {
        for harmless in [
            ("OTEL_TRACES_EXPORTER", "console, OTLP"),
            ("OTEL_TRACES_EXPORTER", "nonsense"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "HTTP/Protobuf"),
            ("OTEL_PROPAGATORS", "Baggage,TraceContext"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ] {
            assert_eq!(read(&[ENDPOINT, harmless]), read(&[ENDPOINT]), "{harmless:?}");
        }
        assert_eq!(read(&[ENDPOINT, ("OTEL_EXPORTER_OTLP_TIMEOUT", "0")]).unwrap().unwrap().timeout, MAX_TIMEOUT);
    }

    #[test]
    fn a_sampler_is_read_with_its_ratio() {
        for (name, ratio, expected) in [
            ("ALWAYS_OFF", "", "AlwaysOff"),
            ("ParentBased_TraceIdRatio", "0.25", "ParentBased(TraceIdRatioBased(0.25))"),
            ("traceidratio", "-1", "TraceIdRatioBased(1.0)"),
            ("xray", "", "ParentBased(AlwaysOn)"),
        ] {
            let read = sampler(|variable| Some(if variable.ends_with("_ARG") { ratio } else { name }.into()));
            assert_eq!(format!("{read:?}"), expected);
        }
    }

    #[test]
    fn a_bad_value_is_named_and_not_repeated() {
        for bad in [
            (ENDPOINT.0, "user:hunter2@collector:4318"),
            (ENDPOINT.0, "http://user:hunter2@collector/a b"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("OTEL_TRACES_EXPORTER", "zipkin"),
            ("OTEL_PROPAGATORS", "b3"),
            ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "key.pem"),
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/no/such/file"),
        ] {
            let error = read(&[ENDPOINT, bad]).unwrap_err();
            assert!(error.contains(bad.0) && !error.contains("hunter2"), "{error}");
        }
    }
}
