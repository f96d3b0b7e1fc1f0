//! The header of NumPy's `.npy` format.

use memlane::{Array, ArrayKind};
use serde::Deserialize;
use serde_json::Value as Json;

use super::dtype;
use crate::bridge::caller::Refusal;
use crate::bridge::intake::Intake;

const MAGIC: &[u8] = b"\x93NUMPY";
const NPY_HEADER_BYTES: usize = 64 << 10;
const ALIGN: usize = 64;

#[derive(Deserialize)]
struct Header {
    descr: Json,
    fortran_order: bool,
    shape: Vec<usize>,
}

/// The array that follows, and its size.
pub async fn read_header(intake: &mut Intake) -> Result<(Array<()>, usize), Refusal> {
    let not_npy = || Refusal::invalid("the body is no .npy file; write it with numpy.save");
    let start = intake.read_up_to(MAGIC.len() + 2).await?;
    let (len, is_utf8) = match start.strip_prefix(MAGIC) {
        Some([1, 0]) => (u16::from_le_bytes(intake.read_array().await?).into(), false),
        Some([major @ (2 | 3), 0]) => (u32::from_le_bytes(intake.read_array().await?), *major == 3),
        _ => return Err(not_npy()),
    };
    if len as usize > NPY_HEADER_BYTES {
        return Err(not_npy());
    }
    let bytes = intake.read(len as usize).await?;
    let text = match is_utf8 {
        true => String::from_utf8(bytes).map_err(|_| not_npy())?,
        false => bytes.into_iter().map(char::from).collect(),
    };
    let header = as_json(&text).and_then(|json| serde_json::from_str(&json).ok());
    describe(header.ok_or_else(not_npy)?).map_err(Refusal::invalid)
}

fn describe(header: Header) -> Result<(Array<()>, usize), String> {
    let (description, item_size) = dtype::from_descr(&header.descr).ok_or_else(|| {
        format!(
            "an array of {:.80} cannot be sent; convert it to numbers, fixed-width strings or records of those",
            header.descr.to_string()
        )
    })?;
    let len = (header.shape.iter()).fold(item_size, |len, &side| len.saturating_mul(side));
    let array = Array {
        kind: ArrayKind::NumPy,
        dtype: (description.as_str()).map_or_else(|| description.to_string(), Into::into),
        item_size,
        shape: header.shape,
        fortran_order: header.fortran_order,
        data: (),
    };
    array.check(len).map(|()| (array, len))
}

/// Respells a Python literal as JSON, with tuples as lists.
fn as_json(literal: &str) -> Option<String> {
    let (mut json, mut rest) = (String::new(), literal.chars());
    while let Some(next) = rest.next() {
        match next {
            '\'' | '"' => json.push_str(&Json::from(string(&mut rest, next)?).to_string()),
            '(' => json.push('['),
            ')' | ']' | '}' => {
                json.truncate(json.strip_suffix(',').unwrap_or(&json).len());
                json.push(if next == ')' { ']' } else { next });
            }
            space if space.is_whitespace() => {}
            other => json.push(other.to_ascii_lowercase()),
        }
    }
    Some(json)
}

/// The rest of a Python string that began with `quote`.
fn string(rest: &mut std::str::Chars, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        let character = match rest.next()? {
            '\\' => match rest.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                escape @ ('x' | 'u' | 'U') => {
                    let digits = 2 << "xuU".find(escape)?;
                    let hex: String = rest.by_ref().take(digits).collect();
                    char::from_u32(u32::from_str_radix(&hex, 16).ok()?)?
                }
                other => other,
            },
            end if end == quote => return Some(text),
            other => other,
        };
        text.push(character);
    }
}

/// Everything before the elements; `None` if the format has no name for their type.
pub fn header<B>(array: &Array<B>) -> Option<Vec<u8>> {
    let description = match array.dtype.starts_with('{') {
        true => serde_json::from_str(&array.dtype).ok()?,
        false => Json::from(&*array.dtype),
    };
    let (descr, _) = dtype::to_descr(&description).filter(|(_, size)| *size == array.item_size)?;
    let order = if array.fortran_order { "True" } else { "False" };
    let shape = dtype::tuple(&array.shape);
    let text = format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}");
    let is_plain = text.is_ascii() && text.len() < NPY_HEADER_BYTES - ALIGN;
    let (version, width) = if is_plain { (1, 2) } else { (3, 4) };
    let start = MAGIC.len() + 2 + width;
    let end = (start + text.len() + 1).next_multiple_of(ALIGN);
    let len = (end - start).to_le_bytes();
    let mut header = [MAGIC, &[version, 0], &len[..width], text.as_bytes()].concat();
    header.resize(end - 1, b' ');
    header.push(b'\n');
    Some(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(descr: &str, shape: &str) -> Option<(Array<()>, usize)> {
        let text = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}  \n");
        describe(serde_json::from_str(&as_json(&text)?).ok()?).ok()
    }

    #[test]
    fn a_header_that_is_written_reads_back_the_same() {
        let records = r#"[('it\'s \xe9', '<U2'), ('', '|V4'), ("b", [('c', '>f8', (2, 3))])]"#;
        for (descr, shape, len) in [
            ("'<f4'", "(3, 4)", 48),
            ("'<M8[ms]'", "()", 8),
            ("'|b1'", "(0,)", 0),
            (records, "(2,)", 120),
        ] {
            let (array, stated) = parse(descr, shape).unwrap();
            assert_eq!(stated, len);
            let written = header(&array).unwrap();
            assert_eq!(written.len() % ALIGN, 0);
            let start = written.iter().position(|byte| *byte == b'{').unwrap();
            let json = as_json(str::from_utf8(&written[start..]).unwrap()).unwrap();
            let again = describe(serde_json::from_str(&json).unwrap());
            assert_eq!(again, Ok((array, len)));
        }
    }

    #[test]
    fn what_a_replica_could_not_rebuild_is_refused() {
        let twice = "[('a', '<f4'), ('a', '<f4')]";
        let bad_types = [
            "'|O'", "'<f3'", "'<U0'", "'<M8[x]'", "'<é4'", "'<f+4'", "[]",
        ];
        for descr in bad_types.into_iter().chain([twice, "[('a', '|O')]"]) {
            assert_eq!(parse(descr, "(1,)"), None, "{descr}");
        }
        for shape in ["(-1,)", "(4611686018427387904, 8)", "'x"] {
            assert_eq!(parse("'<f4'", shape), None, "{shape}");
        }
    }
}
