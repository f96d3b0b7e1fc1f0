//! Element types, between `.npy`'s `descr` and a manifest's description. Both are held as JSON.

use std::collections::HashSet;

use serde_json::{Value as Json, json};

/// NumPy's own limit on an element.
const LARGEST: usize = i32::MAX as usize;

fn size_of_plain(text: &str) -> Option<usize> {
    memlane_wire::dtype::item_size(text).filter(|size| *size <= LARGEST)
}

/// The manifest's description of a `descr`, and its element size.
pub fn from_descr(descr: &Json) -> Option<(Json, usize)> {
    let fields = match descr {
        Json::String(text) => return Some((descr.clone(), size_of_plain(text)?)),
        other => other.as_array()?,
    };
    let (mut names, mut formats, mut offsets) = (Vec::new(), Vec::new(), Vec::new());
    let (mut seen, mut end) = (HashSet::new(), 0usize);
    for field in fields {
        let (mut format, mut size) = from_descr(field.get(1)?)?;
        if let Some(shape) = field.get(2) {
            size = times(size, shape)?;
            format = json!({"base": format, "shape": shape});
        }
        // A field with no name is padding.
        let name = field.get(0)?.as_str()?;
        if !name.is_empty() {
            seen.insert(name).then_some(())?;
            names.push(name);
            formats.push(format);
            offsets.push(end);
        }
        end = end.checked_add(size).filter(|end| *end <= LARGEST)?;
    }
    let description =
        json!({"names": names, "formats": formats, "offsets": offsets, "itemsize": end});
    (end > 0).then_some((description, end))
}

/// The `descr` of a manifest's description, as Python text, and its element size. `None` for what
/// `.npy` cannot say, such as fields that overlap.
pub fn to_descr(description: &Json) -> Option<(String, usize)> {
    if let Some(text) = description.as_str() {
        return Some((format!("'{text}'"), size_of_plain(text)?));
    }
    let list = |key| description.get(key)?.as_array();
    let number = |json: &Json| usize::try_from(json.as_u64()?).ok();
    let (mut text, mut end) = (String::from("["), 0usize);
    let pad = |text: &mut String, from: usize, to: usize| {
        if to.checked_sub(from)? > 0 {
            text.push_str(&format!("('', '|V{}'), ", to - from));
        }
        Some(to)
    };
    let layouts = list("formats")?.iter().zip(list("offsets")?);
    for (name, (format, offset)) in list("names")?.iter().zip(layouts) {
        end = pad(&mut text, end, number(offset)?)?;
        let (mut descr, mut size) = to_descr(format.get("base").unwrap_or(format))?;
        if let Some(shape) = format.get("shape") {
            size = times(size, shape)?;
            descr = format!("{descr}, {}", tuple(shape.as_array()?));
        }
        // A JSON string is a Python one too.
        text.push_str(&format!("({}, {descr}), ", json!(name.as_str()?)));
        end = end.checked_add(size)?;
    }
    end = pad(&mut text, end, number(description.get("itemsize")?)?)?;
    Some((text + "]", end))
}

pub fn tuple(items: &[impl std::fmt::Display]) -> String {
    let items = Vec::from_iter(items.iter().map(|item| format!("{item},")));
    format!("({})", items.join(" "))
}

fn times(size: usize, shape: &Json) -> Option<usize> {
    let shape = shape.as_array().filter(|shape| shape.len() <= 32)?;
    shape.iter().try_fold(size, |size, len| {
        size.checked_mul(u32::try_from(len.as_i64()?).ok()? as usize)
    })
}
