//! Sums an array's squares in two chained calls, the first of which streams. Start `memlane up` first.

use memlane::{Client, ConnectOptions, Payload, Request, Server, Value, View};

fn main() -> memlane::Result<()> {
    // The server would normally be another process.
    let server = Server::bind_with("squares", &ConnectOptions::new().streaming(["square"]))?;
    std::thread::spawn(move || server.serve(1, handle));
    let client = Client::connect("squares")?;

    let squares = client.submit("square", vec![3.0f64; 1 << 20])?;
    let sum = client.submit("sum", Payload::dict([("of", squares.into())]))?;
    sum.wait_done(memlane::Patience::default())?;
    println!("the squares went by way of: {:?}", sum.forwarding());
    println!("their sum is {:?}", sum.wait()?.value());
    Ok(())
}

fn handle(request: Request) {
    let message = request.message();
    match (
        message.data(),
        message.value().get("of").and_then(Value::buffer),
    ) {
        (Some(numbers), _) => match square(numbers) {
            Ok(squares) => request.reply(squares),
            Err(error) => request.fail(&error),
        },
        (_, Some(numbers)) => {
            let sum: f64 = numbers.to_vec::<f64>().iter().sum();
            request.reply(sum);
        }
        _ => request.reply(()),
    }
}

/// Works on each chunk while the next is being copied.
fn square(numbers: &View) -> memlane::Result<Vec<f64>> {
    let mut squares = Vec::new();
    for chunk in numbers.chunks(1 << 20) {
        squares.extend(chunk?.to_vec::<f64>().iter().map(|number| number * number));
    }
    Ok(squares)
}
