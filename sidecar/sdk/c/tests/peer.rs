//! The Rust corner of test_languages.py, which describes the tensors and the two roles.

use memlane::{Array, Client, Dim, Element, Payload, Request, Server, Source, Value, View};

const FRAME: [usize; 3] = [3, 224, 224];
const ROWS: usize = 300;

fn pattern<T: From<u8>>(count: usize, scale: u8) -> Vec<T> {
    let cycle = (0..100u8).cycle().take(count);
    cycle.map(|number| T::from(number * scale)).collect()
}

/// Every other column of a matrix twice as wide.
fn columns() -> Source<'static> {
    let wide: Vec<i64> = pattern(ROWS * 4, 1);
    let wide: Vec<i64> = wide.into_iter().flat_map(|number| [number, -1]).collect();
    let dims = [(ROWS, 64), (4, 16)].map(|(len, stride)| Dim { len, stride });
    // SAFETY: the dimensions span the vector, which the source owns.
    unsafe { Source::strided(wide.as_ptr().cast(), 8, dims.into(), wide) }
}

fn tensors(frame: impl Into<Source<'static>>) -> Payload<'static> {
    Payload::dict([
        ("frame", Payload::array::<f32>(&FRAME, frame)),
        ("boxes", Payload::array::<i64>(&[ROWS, 4], columns())),
        ("mask", Payload::array::<u8>(&[7], pattern::<u8>(7, 1))),
    ])
}

fn array<'a, T: Element>(value: &'a Value<View>, key: &str) -> &'a Array<View> {
    match value.get(key) {
        Some(Value::Array(array)) if array.dtype == T::DTYPE && !array.fortran_order => array,
        other => panic!("{key} is {other:?}"),
    }
}

fn doubled<T: Element + std::ops::Add<Output = T>>(
    value: &Value<View>,
    key: &'static str,
) -> (&'static str, Payload<'static>) {
    let array = array::<T>(value, key);
    let numbers = array.data.to_vec::<T>().into_iter();
    let numbers: Vec<T> = numbers.map(|number| number + number).collect();
    (key, Payload::array::<T>(&array.shape, numbers))
}

fn double(request: Request) {
    let value = request.message().value();
    let reply = Payload::dict([
        doubled::<f32>(value, "frame"),
        doubled::<i64>(value, "boxes"),
        doubled::<u8>(value, "mask"),
    ]);
    request.reply(reply);
}

fn check<T: Element + From<u8> + PartialEq>(value: &Value<View>, key: &str, shape: &[usize]) {
    let array = array::<T>(value, key);
    assert_eq!(array.shape, shape);
    let expected: Vec<T> = pattern(shape.iter().product(), 2);
    assert!(array.data.to_vec::<T>() == expected, "{key} is wrong");
}

fn call(service: &str) -> memlane::Result<()> {
    let client = Client::connect(service)?;
    let frame = || pattern::<f32>(FRAME.iter().product(), 1);
    let mut in_place = client.buffer(size_of_val(frame().as_slice()))?;
    in_place.elements_mut().copy_from_slice(&frame());
    let replies = [
        client.call("double", tensors(frame()))?,
        client.submit("double", tensors(frame()))?.wait()?,
        client
            .pipeline(2)
            .submit("double", tensors(frame()))?
            .wait()?,
        client.call("double", tensors(in_place))?,
    ];
    for reply in &replies {
        check::<f32>(reply.value(), "frame", &FRAME);
        check::<i64>(reply.value(), "boxes", &[ROWS, 4]);
        check::<u8>(reply.value(), "mask", &[7]);
    }
    println!("{} replies are right", replies.len());
    Ok(())
}

fn main() -> memlane::Result<()> {
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [role, service] if role == "serve" => Server::bind(service)?.serve(1, double),
        [role, service] if role == "call" => call(service)?,
        _ => panic!("usage: tensor-peer serve|call SERVICE"),
    }
    Ok(())
}
