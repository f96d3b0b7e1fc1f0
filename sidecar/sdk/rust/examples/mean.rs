//! Sends an array to a service in each mode, and prints its mean. Start `memlane up` first.

use memlane::{Client, Error, ErrorKind, Message, Payload, Request, Server, Value};

const SHAPE: [usize; 2] = [1000, 1000];

fn main() -> memlane::Result<()> {
    // The server would normally be another process.
    let server = Server::bind("statistics")?;
    std::thread::spawn(move || server.serve(1, mean));
    let client = Client::connect("statistics")?;
    let array = |value: f64| Payload::array::<f64>(&SHAPE, vec![value; SHAPE[0] * SHAPE[1]]);

    show("sync", &client.call("mean", array(1.0))?);

    let call = client.submit("mean", array(2.0))?;
    show("async", &call.wait()?);

    let pipeline = client.pipeline(2);
    let calls = [3.0, 4.0, 5.0].map(|value| pipeline.submit("mean", array(value)));
    for call in calls {
        show("pipelined", &call?.wait()?);
    }

    let mut buffer = client.buffer(SHAPE[0] * SHAPE[1] * size_of::<f64>())?;
    buffer.elements_mut().fill(6.0);
    show(
        "in place",
        &client.call("mean", Payload::array::<f64>(&SHAPE, &buffer))?,
    );
    Ok(())
}

fn mean(request: Request) {
    let numbers: Vec<f64> = match request.message().value() {
        Value::Array(array) if array.dtype == "<f8" => array.data.to_vec(),
        _ => {
            return request.fail(&Error::new(
                ErrorKind::HandlerError,
                "send an array of float64",
            ));
        }
    };
    request.reply(numbers.iter().sum::<f64>() / numbers.len() as f64);
}

fn show(mode: &str, reply: &Message) {
    if let Value::Float(mean) = reply.value() {
        println!("{mode}: {mean}");
    }
}
