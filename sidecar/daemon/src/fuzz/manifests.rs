//! An accepted manifest names only bytes of its own message, and has one meaning.

use memlane_wire::manifest::{self, Slot};
use memlane_wire::value::Value;

const PARTS: [usize; 4] = [2048, 0, 96, 1 << 32];

pub fn manifest(bytes: &[u8]) -> bool {
    let decoded = decode(bytes);
    if let Some(len) = manifest::inline_bytes_len(bytes) {
        let (part, offset) = (0, 0);
        let short_cut = (len <= PARTS[0]).then_some(Value::Bytes(Slot { part, offset, len }));
        assert_eq!(decoded, short_cut);
    }
    let Some(value) = decoded else {
        return false;
    };
    check_arrays(&value);
    // Encodings are compared, since a NaN does not equal itself.
    let again = encode(&value);
    assert!(again.len() <= bytes.len());
    assert_eq!(encode(&decode(&again).unwrap()), again);
    true
}

fn decode(bytes: &[u8]) -> Option<Value<Slot>> {
    let (total, mut viewed) = (PARTS.iter().sum(), 0);
    let view = |slot: Slot| {
        viewed += slot.len;
        assert!(slot.offset + slot.len <= PARTS[slot.part] && viewed <= total);
        slot
    };
    manifest::decode(bytes, |part| PARTS.get(part).copied(), total, view).ok()
}

fn encode(value: &Value<Slot>) -> Vec<u8> {
    let mut bytes = Vec::new();
    manifest::encode(value, &mut bytes, |slot| *slot).unwrap();
    bytes
}

/// NumPy and DLPack are given the shape and a pointer, and trust both.
fn check_arrays(value: &Value<Slot>) {
    match value {
        Value::Array(array) => {
            let sides = array.shape.iter();
            let bytes = sides.fold(array.item_size, |bytes, side| bytes * side);
            assert_eq!(bytes, array.data.len);
        }
        Value::List(values) | Value::Tuple(values) => values.iter().for_each(check_arrays),
        Value::Dict(entries) => (entries.iter())
            .flat_map(|(key, value)| [key, value])
            .for_each(check_arrays),
        _ => {}
    }
}
