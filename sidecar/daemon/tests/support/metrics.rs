//! A sidecar's metrics, as Prometheus reads them.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{PATIENCE, Sidecar};

/// The flags of a sidecar that can be scraped.
pub const SCRAPED: [&str; 2] = ["--prometheus", "127.0.0.1:0"];

pub struct Scrape(pub String);

impl Scrape {
    pub fn of(sidecar: &Sidecar) -> Self {
        let status = sidecar.status();
        let address = status["telemetry"]["prometheus"].as_str().unwrap();
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        Self(text)
    }

    /// The values of `memlane_{name}` that have all of `labels`: `key=value`, apart by spaces.
    pub fn values(&self, name: &str, labels: &str) -> Vec<f64> {
        let start = format!("memlane_{name}{{");
        let labels = labels.split_whitespace();
        let labels: Vec<_> = labels.map(|it| it.replacen('=', "=\"", 1) + "\"").collect();
        (self.0.lines())
            .filter(|line| line.starts_with(&start) && labels.iter().all(|it| line.contains(it)))
            .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
            .collect()
    }

    pub fn sum(&self, name: &str, labels: &str) -> f64 {
        self.values(name, labels).iter().sum()
    }

    /// Waits until a sum is `expected`. A server counts a call just after it has answered.
    #[track_caller]
    pub fn awaiting(sidecar: &Sidecar, name: &str, labels: &str, expected: u32) -> Self {
        let mut last = Self(String::new());
        super::eventually(&format!("{name} with {labels} is {expected}"), || {
            last = Self::of(sidecar);
            last.sum(name, labels) == f64::from(expected)
        });
        last
    }
}
