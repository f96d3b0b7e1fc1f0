//! A connection to the collector. Each export makes its own, and reads the certificates again, so a
//! collector that has moved and a certificate that was renewed need no restart.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::explain;
use crate::api::ExportProtocol;
use crate::telemetry::variables::Export;

pub struct Target {
    addresses: Vec<SocketAddr>,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    protocol: ExportProtocol,
}

pub enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

/// Moves a connection's bytes while it is polled.
type Driver = Pin<Box<dyn Future<Output = ()>>>;

/// With or without TLS, as one type, so that hyper is compiled for only one.
trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Target {
    /// This blocks, on the name server and on files.
    pub fn find(export: &Export) -> Result<Self, String> {
        let is_secure = export.url.scheme_str() == Some("https");
        let host = export.url.host().unwrap_or_default();
        let host = host.trim_matches(['[', ']']);
        let port = (export.url.port_u16()).unwrap_or(if is_secure { 443 } else { 80 });
        let tls = || {
            let name = ServerName::try_from(host.to_owned()).map_err(explain)?;
            Ok::<_, String>((Arc::new(tls_config(export)?).into(), name))
        };
        Ok(Self {
            tls: is_secure.then(tls).transpose()?,
            addresses: (host, port).to_socket_addrs().map_err(explain)?.collect(),
            protocol: export.protocol,
        })
    }

    pub async fn connect(self) -> Result<(Sender, Driver), String> {
        let plain = TcpStream::connect(&*self.addresses)
            .await
            .map_err(explain)?;
        plain.set_nodelay(true).map_err(explain)?;
        let stream: Box<dyn Stream> = match self.tls {
            Some((tls, name)) => Box::new(tls.connect(name, plain).await.map_err(explain)?),
            None => Box::new(plain),
        };
        let stream = TokioIo::new(stream);
        Ok(match self.protocol {
            ExportProtocol::HttpProtobuf => {
                let (sender, driver) = http1::handshake(stream).await.map_err(explain)?;
                (
                    Sender::Http1(sender),
                    Box::pin(async { drop(driver.await) }),
                )
            }
            ExportProtocol::Grpc => {
                let handshake = http2::handshake(TokioExecutor::new(), stream);
                let (sender, driver) = handshake.await.map_err(explain)?;
                (
                    Sender::Http2(sender),
                    Box::pin(async { drop(driver.await) }),
                )
            }
        })
    }
}

impl Sender {
    pub async fn send(&mut self, request: Request<Body>) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request).await
            }
            Self::Http2(sender) => sender.send_request(request).await,
        }
    }
}

fn tls_config(export: &Export) -> Result<ClientConfig, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &export.certificate {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    // The container image has no certificates of its own.
    if roots.is_empty() && export.certificate.is_none() {
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    }
    #[expect(
        deprecated,
        reason = "the post-quantum provider takes minutes longer to build"
    )]
    let builder = ClientConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(explain)?
        .with_root_certificates(roots);
    let mut config = match &export.client {
        None => builder.with_no_client_auth(),
        Some((chain, key)) => {
            let key = PrivateKeyDer::from_pem_slice(&read_pem(key)?)
                .map_err(|why| unreadable(key, why))?;
            (builder.with_client_auth_cert(certificates(chain)?, key)).map_err(explain)?
        }
    };
    config.alpn_protocols = vec![match export.protocol {
        ExportProtocol::HttpProtobuf => "http/1.1".into(),
        ExportProtocol::Grpc => "h2".into(),
    }];
    Ok(config)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => Err(unreadable(path, "it has no PEM certificate")),
        read => read.map_err(|why| unreadable(path, why)),
    }
}

/// The parser would pass over a first entry that follows a byte order mark.
fn read_pem(path: &Path) -> Result<Vec<u8>, String> {
    let file = std::fs::read(path).map_err(|why| unreadable(path, why))?;
    Ok(file.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&file).into())
}

fn unreadable(path: &Path, why: impl std::fmt::Display) -> String {
    format!("cannot read {}: {why}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_saved_on_windows_loses_no_certificate() {
        let entry = "-----BEGIN CERTIFICATE-----\r\nAAAA\r\n-----END CERTIFICATE-----\r\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("\u{feff}{entry}{entry}")).unwrap();
        assert_eq!(certificates(file.path()).unwrap().len(), 2);
    }
}
