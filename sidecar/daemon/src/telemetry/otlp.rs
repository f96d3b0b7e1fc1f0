//! OTLP's protobuf messages, as far as these metrics need them. The field numbers are those of
//! `opentelemetry.proto.metrics.v1`; the official crate would bring the whole SDK into the build.

use std::time::{SystemTime, UNIX_EPOCH};

use prost::{Message, Oneof};

use super::model::{self, Instrument, Kind, Metrics, Point, Value};
use crate::RELEASE;

pub const CONTENT_TYPE: &str = "application/x-protobuf";

const CUMULATIVE: i32 = 2;

#[derive(Message)]
struct ExportRequest {
    #[prost(message, repeated, tag = "1")]
    resource_metrics: Vec<ResourceMetrics>,
}

#[derive(Message)]
struct ResourceMetrics {
    #[prost(message, required, tag = "1")]
    resource: Resource,
    #[prost(message, repeated, tag = "2")]
    scope_metrics: Vec<ScopeMetrics>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct ScopeMetrics {
    #[prost(message, required, tag = "1")]
    scope: Scope,
    #[prost(message, repeated, tag = "2")]
    metrics: Vec<Metric>,
}

#[derive(Message)]
struct Scope {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    version: String,
}

#[derive(Message)]
struct Metric {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    description: String,
    #[prost(string, tag = "3")]
    unit: String,
    #[prost(oneof = "Data", tags = "5, 7, 9")]
    data: Option<Data>,
}

#[derive(Oneof)]
enum Data {
    #[prost(message, tag = "5")]
    Gauge(Numbers),
    #[prost(message, tag = "7")]
    Sum(Numbers),
    #[prost(message, tag = "9")]
    Histogram(Histograms),
}

/// A `Sum`. A `Gauge` has only the first field, and the defaults of the others are not encoded.
#[derive(Message)]
struct Numbers {
    #[prost(message, repeated, tag = "1")]
    data_points: Vec<NumberPoint>,
    #[prost(int32, tag = "2")]
    aggregation_temporality: i32,
    #[prost(bool, tag = "3")]
    is_monotonic: bool,
}

#[derive(Message)]
struct NumberPoint {
    #[prost(fixed64, tag = "2")]
    start_time_unix_nano: u64,
    #[prost(fixed64, tag = "3")]
    time_unix_nano: u64,
    #[prost(double, optional, tag = "4")]
    as_double: Option<f64>,
    #[prost(sfixed64, optional, tag = "6")]
    as_int: Option<i64>,
    #[prost(message, repeated, tag = "7")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct Histograms {
    #[prost(message, repeated, tag = "1")]
    data_points: Vec<HistogramPoint>,
    #[prost(int32, tag = "2")]
    aggregation_temporality: i32,
}

#[derive(Message)]
struct HistogramPoint {
    #[prost(fixed64, tag = "2")]
    start_time_unix_nano: u64,
    #[prost(fixed64, tag = "3")]
    time_unix_nano: u64,
    #[prost(fixed64, tag = "4")]
    count: u64,
    #[prost(double, optional, tag = "5")]
    sum: Option<f64>,
    #[prost(fixed64, repeated, tag = "6")]
    bucket_counts: Vec<u64>,
    #[prost(double, repeated, tag = "7")]
    explicit_bounds: Vec<f64>,
    #[prost(message, repeated, tag = "9")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: AnyValue,
}

#[derive(Message)]
struct AnyValue {
    #[prost(string, optional, tag = "1")]
    string_value: Option<String>,
    #[prost(bool, optional, tag = "2")]
    bool_value: Option<bool>,
}

#[derive(Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_data_points: i64,
    #[prost(string, tag = "2")]
    error_message: String,
}

/// All of `metrics`, as one `ExportMetricsServiceRequest`.
pub fn encode(metrics: &Metrics) -> Vec<u8> {
    let all = (metrics.iter()).map(|(instrument, points)| metric(instrument, points, metrics.time));
    request(metrics, all.collect())
}

/// The same in several requests, each well within the 4 MiB that a collector takes by default.
pub fn encode_in_parts(metrics: &Metrics) -> Vec<Vec<u8>> {
    // The longest labels make a point of under 5 KiB, so a piece adds at most 1.25 MiB.
    const POINTS: usize = 256;
    const BYTES: usize = 2 << 20;
    let (mut requests, mut batch, mut bytes) = (Vec::new(), Vec::new(), 0);
    for (instrument, points) in metrics.iter() {
        for points in points.chunks(POINTS) {
            if bytes > BYTES {
                requests.push(request(metrics, std::mem::take(&mut batch)));
                bytes = 0;
            }
            let piece = metric(instrument, points, metrics.time);
            bytes += piece.encoded_len();
            batch.push(piece);
        }
    }
    requests.push(request(metrics, batch));
    requests
}

/// Fails if an `ExportMetricsServiceResponse` says that points were dropped.
pub fn check_response(body: &[u8]) -> Result<(), String> {
    let partial = ExportResponse::decode(body).map(|response| response.partial_success);
    match partial.ok().flatten() {
        Some(partial) if partial.rejected_data_points > 0 => Err(format!(
            "it rejected {} points: {}",
            partial.rejected_data_points, partial.error_message
        )),
        _ => Ok(()),
    }
}

fn request(of: &Metrics, metrics: Vec<Metric>) -> Vec<u8> {
    let attributes = of.resource.iter().map(|(key, text)| attribute(key, text));
    let scope = Scope {
        name: "memlane".to_owned(),
        version: RELEASE.to_owned(),
    };
    let resource_metrics = vec![ResourceMetrics {
        resource: Resource {
            attributes: attributes.collect(),
        },
        scope_metrics: vec![ScopeMetrics { scope, metrics }],
    }];
    ExportRequest { resource_metrics }.encode_to_vec()
}

fn metric(instrument: &Instrument, points: &[Point], time: SystemTime) -> Metric {
    let numbers = || points.iter().map(|point| number(point, time)).collect();
    let data = match instrument.kind {
        Kind::Gauge => Data::Gauge(Numbers {
            data_points: numbers(),
            ..Numbers::default()
        }),
        Kind::Counter => Data::Sum(Numbers {
            data_points: numbers(),
            aggregation_temporality: CUMULATIVE,
            is_monotonic: true,
        }),
        Kind::Histogram => Data::Histogram(Histograms {
            data_points: (points.iter().filter_map(|point| histogram(point, time))).collect(),
            aggregation_temporality: CUMULATIVE,
        }),
    };
    Metric {
        name: instrument.name.to_owned(),
        description: instrument.help.to_owned(),
        unit: instrument.unit.to_owned(),
        data: Some(data),
    }
}

fn number(point: &Point, time: SystemTime) -> NumberPoint {
    let (as_int, as_double) = match point.value {
        Value::Whole(whole) => (Some(whole), None),
        Value::Real(real) | Value::Histogram { sum: real, .. } => (None, Some(real)),
    };
    NumberPoint {
        start_time_unix_nano: unix_nanos(point.since),
        time_unix_nano: unix_nanos(time),
        as_double,
        as_int,
        attributes: attributes(point),
    }
}

fn histogram(point: &Point, time: SystemTime) -> Option<HistogramPoint> {
    let Value::Histogram { sum, counts } = &point.value else {
        return None;
    };
    Some(HistogramPoint {
        start_time_unix_nano: unix_nanos(point.since),
        time_unix_nano: unix_nanos(time),
        count: model::total(counts),
        sum: Some(*sum),
        bucket_counts: counts.clone(),
        explicit_bounds: model::bounds(counts).collect(),
        attributes: attributes(point),
    })
}

fn attributes(point: &Point) -> Vec<KeyValue> {
    (point
        .attributes
        .iter()
        .map(|(key, text)| attribute(key, text)))
    .collect()
}

fn attribute(key: &str, text: &str) -> KeyValue {
    let is_flag = key == model::OVERFLOW;
    KeyValue {
        key: key.to_owned(),
        value: AnyValue {
            string_value: (!is_flag).then(|| text.to_owned()),
            bool_value: is_flag.then_some(true),
        },
    }
}

fn unix_nanos(time: SystemTime) -> u64 {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(since_epoch.as_nanos()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::instruments::CALLS;

    #[test]
    fn a_large_report_is_split_and_keeps_every_point() {
        let mut metrics = Metrics::new(Vec::new(), UNIX_EPOCH);
        let long = [("memlane.operation", "x".repeat(4000))].into();
        (0..2000_u64).for_each(|count| metrics.add(&CALLS, &long, count));

        let mut points = 0;
        for part in encode_in_parts(&metrics) {
            assert!(part.len() < 4 << 20);
            let request = ExportRequest::decode(&*part).unwrap();
            for metric in &request.resource_metrics[0].scope_metrics[0].metrics {
                if let Some(Data::Sum(sum)) = &metric.data {
                    points += sum.data_points.len();
                }
            }
        }
        assert_eq!(points, 2000);
    }

    #[test]
    fn rejected_points_are_a_failure_and_a_mere_warning_is_not() {
        let response = |rejected_data_points| {
            let partial_success = Some(PartialSuccess {
                rejected_data_points,
                error_message: "too old".to_owned(),
            });
            check_response(&ExportResponse { partial_success }.encode_to_vec())
        };
        assert_eq!(response(3), Err("it rejected 3 points: too old".to_owned()));
        assert_eq!(response(0), Ok(()));
    }
}
