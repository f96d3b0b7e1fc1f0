//! Text in headers. Whatever a user wrote is percent-encoded on the way out, so it stays text.

use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};

use super::caller::Refusal;

/// W3C trace context, which travels as metadata under the same names.
pub const TRACE_CONTEXT: [&str; 2] = ["traceparent", "tracestate"];
const IN_VALUES: &AsciiSet = &CONTROLS.add(b'%');
const IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The value of a header that may be given only once.
pub fn single<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Refusal> {
    let mut values = headers.get_all(name).into_iter();
    match (values.next().map(HeaderValue::to_str), values.next()) {
        (None, _) => Ok(None),
        (Some(Ok(value)), None) => Ok(Some(value)),
        _ => Err(Refusal::invalid(format!("give {name} once, in ASCII"))),
    }
}

pub fn decode(bytes: &[u8], what: &str) -> Result<String, Refusal> {
    let text = percent_decode(bytes).decode_utf8();
    text.map(Into::into)
        .map_err(|_| Refusal::invalid(format!("{what} is not UTF-8; percent-encode its UTF-8")))
}

pub fn value(text: &str) -> HeaderValue {
    let mut encoded = utf8_percent_encode(text, IN_VALUES).to_string();
    // HTTP trims a value's outer spaces, and HTTP/2 refuses them.
    if encoded.ends_with(' ') {
        encoded.replace_range(encoded.len() - 1.., "%20");
    }
    if encoded.starts_with(' ') {
        encoded.replace_range(..1, "%20");
    }
    HeaderValue::try_from(encoded).expect("it is printable ASCII")
}

pub fn name(prefix: &str, key: &str) -> HeaderName {
    let encoded = format!("{prefix}{}", utf8_percent_encode(key, IN_NAMES));
    HeaderName::try_from(encoded).expect("it is a token, and metadata is short")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_a_header() {
        for text in ["", " ", " a b ", "50%", "%41", "é\r\nx: y", "\0\x7f\t"] {
            let encoded = value(text);
            let shown = encoded.to_str().unwrap();
            assert_eq!(shown.trim(), shown);
            assert_eq!(decode(encoded.as_bytes(), "it").unwrap(), text);
            let named = name("x-", text);
            assert_eq!(decode(&named.as_str().as_bytes()[2..], "it").unwrap(), text);
        }
    }
}
