//! The standard `OTEL_*` variables.
//!
//! A bad one never stops the sidecar, which may have inherited it from an application. It becomes a
//! warning in the log and in status, and turns the export off if it decides where or how data goes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use crate::RELEASE;
use crate::api::ExportProtocol;

const GRPC_METHOD: &str = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";

pub struct Variables {
    pub resource: Vec<(String, String)>,
    pub export: Option<Export>,
    pub warnings: Vec<String>,
}

/// Where metrics are pushed, and how.
#[derive(Clone, Debug)]
pub struct Export {
    /// With the path that is posted to.
    pub url: Uri,
    pub protocol: ExportProtocol,
    pub headers: HeaderMap,
    pub gzip: bool,
    pub interval: Duration,
    pub timeout: Duration,
    /// The authorities to trust, in place of the system's.
    pub certificate: Option<PathBuf>,
    /// The client's certificate and key.
    pub client: Option<(PathBuf, PathBuf)>,
}

/// A variable's name and value.
type Found = (String, String);

struct Reader<F> {
    lookup: F,
    warnings: Vec<String>,
}

impl Variables {
    pub fn from_env() -> Self {
        Self::read(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    fn read(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let warnings = Vec::new();
        let mut reader = Reader { lookup, warnings };
        let resource = reader.resource();
        let export = reader.export().unwrap_or_else(|problem| {
            let warning = format!("{problem}. Until then no metrics are exported");
            reader.warnings.push(warning);
            None
        });
        Self {
            resource,
            export,
            warnings: reader.warnings,
        }
    }
}

impl<F: Fn(&str) -> Option<String>> Reader<F> {
    /// An empty variable counts as unset.
    fn get(&self, name: &str) -> Option<Found> {
        let value = (self.lookup)(name)?.trim().to_owned();
        (!value.is_empty()).then(|| (name.to_owned(), value))
    }

    /// The variable for metrics, else the one for every signal.
    fn otlp(&self, suffix: &str) -> Option<Found> {
        self.get(&format!("OTEL_EXPORTER_OTLP_METRICS_{suffix}"))
            .or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
    }

    /// The place of a variable's value among `known`. It is 0 if unset, or with a warning if unknown.
    fn choice(&mut self, found: Option<Found>, known: &[&str]) -> usize {
        let Some((name, value)) = found else { return 0 };
        let at = known
            .iter()
            .position(|one| one.eq_ignore_ascii_case(&value));
        at.unwrap_or_else(|| {
            let (default, known) = (known[0], known.join(" or "));
            let warning = format!("{name} is {value:?}, so {default} is used; write {known}");
            self.warnings.push(warning);
            0
        })
    }

    fn flag(&mut self, found: Option<Found>) -> bool {
        self.choice(found, &["false", "true"]) == 1
    }

    fn millis(&mut self, found: Option<Found>, default: u32) -> Duration {
        let millis = found.map_or(default, |(name, value)| {
            let millis = value.parse().ok().filter(|millis| *millis > 0);
            millis.unwrap_or_else(|| {
                self.warnings.push(format!(
                    "{name} is {value:?}, so {default} is used; write a whole number of milliseconds, from 1"
                ));
                default
            })
        });
        Duration::from_millis(millis.into())
    }

    fn resource(&mut self) -> Vec<(String, String)> {
        let mut instance = [0; 16];
        // Without randomness the start times still tell one sidecar from the next.
        let _ = rustix::rand::getrandom(&mut instance, rustix::rand::GetRandomFlags::empty());
        let instance = format!("{:032x}", u128::from_ne_bytes(instance));
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let own = [
            ("service.name", "memlane-sidecar"),
            ("service.version", RELEASE),
            ("service.instance.id", &*instance),
            ("host.name", host.trim()),
        ];
        let mut resource = BTreeMap::from(own.map(|(key, text)| (key.to_owned(), text.to_owned())));
        match self.get("OTEL_RESOURCE_ATTRIBUTES").map(|it| pairs(&it)) {
            Some(Ok(pairs)) => resource.extend(pairs),
            Some(Err(problem)) => self.warnings.push(problem),
            None => {}
        }
        let name = self.get("OTEL_SERVICE_NAME");
        resource.extend(name.map(|(_, name)| ("service.name".to_owned(), name)));
        resource.into_iter().collect()
    }

    /// Whether to export: as the variables say, else if they name a collector.
    fn is_wanted(&mut self) -> bool {
        if self.flag(self.get("OTEL_SDK_DISABLED")) {
            return false;
        }
        let Some((name, value)) = self.get("OTEL_METRICS_EXPORTER") else {
            return self.otlp("ENDPOINT").is_some();
        };
        let value = value.to_lowercase();
        let exporters: Vec<_> = value.split(',').map(str::trim).collect();
        for other in (exporters.iter()).filter(|one| !["otlp", "none"].contains(one)) {
            self.warnings.push(format!(
                "{name} names {other:?}, which is ignored; write otlp or none, and use --prometheus for Prometheus"
            ));
        }
        exporters.contains(&"otlp")
    }

    fn export(&mut self) -> Result<Option<Export>, String> {
        if !self.is_wanted() {
            return Ok(None);
        }
        let protocol = match self.otlp("PROTOCOL") {
            Some((_, value)) if value.eq_ignore_ascii_case("grpc") => ExportProtocol::Grpc,
            Some((name, value)) if !value.eq_ignore_ascii_case("http/protobuf") => {
                return Err(format!("{name} is {value:?}; write http/protobuf or grpc"));
            }
            _ => ExportProtocol::HttpProtobuf,
        };
        self.choice(self.otlp("TEMPORALITY_PREFERENCE"), &["cumulative"]);
        let aggregation = self.otlp("DEFAULT_HISTOGRAM_AGGREGATION");
        self.choice(aggregation, &["explicit_bucket_histogram"]);
        let path = |suffix| self.otlp(suffix).map(|(_, path)| PathBuf::from(path));
        let certificate = path("CERTIFICATE");
        let client = match (path("CLIENT_CERTIFICATE"), path("CLIENT_KEY")) {
            (None, None) => None,
            (certificate, key) => Some(certificate.zip(key).ok_or(
                "only one of OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY is set; set both",
            )?),
        };
        let request = self.millis(self.otlp("TIMEOUT"), 10_000);
        Ok(Some(Export {
            url: self.url(protocol)?,
            protocol,
            headers: self.headers()?,
            gzip: self.choice(self.otlp("COMPRESSION"), &["none", "gzip"]) == 1,
            interval: self.millis(self.get("OTEL_METRIC_EXPORT_INTERVAL"), 60_000),
            timeout: request.min(self.millis(self.get("OTEL_METRIC_EXPORT_TIMEOUT"), 30_000)),
            certificate,
            client,
        }))
    }

    fn url(&mut self, protocol: ExportProtocol) -> Result<Uri, String> {
        let is_grpc = protocol == ExportProtocol::Grpc;
        let local = format!("http://localhost:{}", if is_grpc { 4317 } else { 4318 });
        let (name, mut text) = self.otlp("ENDPOINT").unwrap_or((String::new(), local));
        if is_grpc && !text.contains("://") {
            let insecure = self.flag(self.otlp("INSECURE"));
            text.insert_str(0, if insecure { "http://" } else { "https://" });
        }
        // The value is not repeated, because it may hold a password.
        let invalid = || {
            format!(
                "{name} is not an http or https URL with no user; write one such as http://collector:4318, and put credentials in OTEL_EXPORTER_OTLP_HEADERS"
            )
        };
        let url: Uri = text.parse().map_err(|_| invalid())?;
        let (Some(scheme @ ("http" | "https")), Some(host)) = (url.scheme_str(), url.authority())
        else {
            return Err(invalid());
        };
        let has_bad_port = host.port_u16().is_none() && host.host() != host.as_str();
        if host.as_str().contains('@') || host.host().is_empty() || has_bad_port {
            return Err(invalid());
        }
        let query = url.query().map_or_else(String::new, |it| format!("?{it}"));
        let path = match url.path() {
            _ if is_grpc => GRPC_METHOD.to_owned(),
            path if name.contains("_METRICS_") => format!("{path}{query}"),
            base => format!("{}/v1/metrics{query}", base.trim_end_matches('/')),
        };
        (format!("{scheme}://{host}{path}").parse()).map_err(|_| invalid())
    }

    fn headers(&self) -> Result<HeaderMap, String> {
        let Some(found) = self.otlp("HEADERS") else {
            return Ok(HeaderMap::new());
        };
        let header = |(key, value): (String, String)| {
            let mut value = HeaderValue::try_from(value).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::try_from(key).ok()?, value))
        };
        let headers: Option<_> = pairs(&found)?.into_iter().map(header).collect();
        headers.ok_or_else(|| format!("{} has what no HTTP header may; remove it", found.0))
    }
}

/// Reads `key=value,key=value`. The error does not repeat the value, which may be a secret.
fn pairs((name, value): &Found) -> Result<Vec<(String, String)>, String> {
    let decode = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into());
    let pair = |item: &str| {
        let (key, value) = item
            .split_once('=')
            .filter(|(key, _)| !key.trim().is_empty())?;
        Some((decode(key)?, decode(value)?))
    };
    let items = value.split(',').filter(|item| !item.trim().is_empty());
    let pairs: Option<_> = items.map(pair).collect();
    pairs.ok_or_else(|| format!("{name} cannot be read; write key=value,key=value"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of `settings` is `NAME=value`, with `~` for `OTEL_EXPORTER_OTLP_`.
    fn read(settings: &[&str]) -> Variables {
        Variables::read(|name| {
            let prefix = format!("{}=", name.replace("OTEL_EXPORTER_OTLP_", "~"));
            (settings.iter().find_map(|it| it.strip_prefix(&prefix))).map(Into::into)
        })
    }

    #[test]
    fn the_endpoint_is_completed_as_the_specification_says() {
        let [plain, secure] = ["http", "https"].map(|it| format!("{it}://c:4317{GRPC_METHOD}"));
        for (settings, url) in [
            (&["~ENDPOINT=http://c:1"][..], "http://c:1/v1/metrics"),
            (&["~ENDPOINT=https://c/otlp/"], "https://c/otlp/v1/metrics"),
            (&["~ENDPOINT=http://[::1]"], "http://[::1]/v1/metrics"),
            (
                &["~ENDPOINT=http://a", "~METRICS_ENDPOINT=http://c/m"],
                "http://c/m",
            ),
            (&["~ENDPOINT=c:4317", "~PROTOCOL=grpc"], &secure),
            (
                &["~ENDPOINT=c:4317", "~PROTOCOL=GRPC", "~INSECURE=true"],
                &plain,
            ),
            (
                &["OTEL_METRICS_EXPORTER=otlp"],
                "http://localhost:4318/v1/metrics",
            ),
        ] {
            let variables = read(settings);
            assert_eq!(variables.warnings, [""; 0]);
            assert_eq!(variables.export.unwrap().url, url);
        }
    }

    #[test]
    fn nothing_is_exported_unless_it_was_asked_for() {
        for settings in [
            &["~ENDPOINT="][..],
            &["~ENDPOINT=http://c", "OTEL_SDK_DISABLED=TRUE"],
            &["~ENDPOINT=http://c", "OTEL_METRICS_EXPORTER=none"],
        ] {
            let variables = read(settings);
            assert!(variables.export.is_none() && variables.warnings.is_empty());
        }
    }

    #[test]
    fn a_bad_value_is_named_without_its_secret_and_stops_the_export_only_if_it_must() {
        for (setting, exports) in [
            ("~PROTOCOL=http/json", false),
            ("~METRICS_ENDPOINT=c:4318", false),
            ("~METRICS_ENDPOINT=http://c:99999", false),
            ("~METRICS_ENDPOINT=http://me:secret@c", false),
            ("~HEADERS=Bearer secret", false),
            ("~HEADERS=a=secret%0Ab", false),
            ("~CLIENT_KEY=/key", false),
            ("OTEL_METRICS_EXPORTER=prometheus", false),
            ("~COMPRESSION=zstd", true),
            ("~METRICS_TEMPORALITY_PREFERENCE=delta", true),
            ("OTEL_METRIC_EXPORT_INTERVAL=5s", true),
            ("OTEL_RESOURCE_ATTRIBUTES=team", true),
            ("OTEL_SDK_DISABLED=yes", true),
        ] {
            let variables = read(&["~ENDPOINT=http://c", setting]);
            let name = setting.split('=').next().unwrap().trim_start_matches('~');
            let [warning] = &variables.warnings[..] else {
                panic!("{setting}: {:?}", variables.warnings);
            };
            assert!(warning.contains(name) && !warning.contains("secret"));
            assert_eq!(variables.export.is_some(), exports, "{setting}");
        }
    }

    #[test]
    fn lists_are_decoded_and_the_services_own_name_wins() {
        let variables = read(&[
            "~ENDPOINT=http://c",
            "~HEADERS=Authorization=Basic%20YQ==, x-team = a,",
            "OTEL_RESOURCE_ATTRIBUTES=service.name=a,zone=eu%2Cwest",
            "OTEL_SERVICE_NAME=b",
        ]);
        let headers = variables.export.unwrap().headers;
        assert_eq!(headers["authorization"], "Basic YQ==");
        assert_eq!(headers["x-team"], "a");
        let resource: BTreeMap<_, _> = variables.resource.into_iter().collect();
        assert_eq!(
            [&resource["service.name"], &resource["zone"]],
            ["b", "eu,west"]
        );
    }
}
