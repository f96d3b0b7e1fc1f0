//! The programs, each written once for three ways of running an operation.

use memlane::{Call, Client, Message, Payload, Source};
use serde::Deserialize;

use crate::Result;
use crate::operator::{self, Matrix};

/// Pairs in one reduction.
const PAIRS: usize = 256;
const BRANCHES: usize = 8;
const ROUNDS: usize = 8;

/// A matrix, or the call that will give one.
pub enum Operand {
    Known(Matrix),
    Pending(Call),
}

/// How operations run.
pub enum Machine<'a> {
    /// In this process, for the expected answer.
    Local,
    OneAtATime(&'a Client),
    Chained(&'a Client),
}

impl Operand {
    fn payload(&self) -> Payload<'static> {
        match self {
            Self::Known(matrix) => Source::owned(*matrix).into(),
            Self::Pending(call) => call.into(),
        }
    }

    fn get(self) -> Result<Matrix> {
        match self {
            Self::Known(matrix) => Ok(matrix),
            Self::Pending(call) => matrix(&call.wait()?),
        }
    }
}

fn matrix(reply: &Message) -> Result<Matrix> {
    let words = reply.data().ok_or("the reply is not a matrix")?.to_vec();
    Ok(Matrix::try_from(&words[..])?)
}

impl Machine<'_> {
    fn apply(&self, name: &str, a: &Operand, b: &Operand) -> Result<Operand> {
        let payload = || Payload::list([a.payload(), b.payload()]);
        Ok(match (self, a, b) {
            (Self::Local, Operand::Known(a), Operand::Known(b)) => {
                Operand::Known(operator::named(name)(a, b))
            }
            (Self::Local, ..) => unreachable!("a local result is never pending"),
            (Self::OneAtATime(client), ..) => {
                Operand::Known(matrix(&client.call(name, payload())?)?)
            }
            (Self::Chained(client), ..) => Operand::Pending(client.submit(name, payload())?),
        })
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// Zipper's algorithm 1: `c = a * b; result = c * result`, for each pair of an array.
    Reduction,
    /// Rounds that fork into slow branches and join in a tree. The client reads each round's
    /// result, and decides by it which way the next round multiplies.
    Branching,
}

impl Workload {
    pub fn calls(self) -> usize {
        match self {
            Self::Reduction => 2 * PAIRS,
            Self::Branching => ROUNDS * (3 * BRANCHES - 1),
        }
    }

    pub fn inputs() -> Vec<Matrix> {
        operator::inputs(2 * PAIRS + 1)
    }

    pub fn run(self, machine: &Machine<'_>, inputs: &[Matrix]) -> Result<Matrix> {
        let input = |at: usize| Operand::Known(inputs[at]);
        match self {
            Self::Reduction => {
                let mut result = input(2 * PAIRS);
                for pair in 0..PAIRS {
                    let product =
                        machine.apply("multiply", &input(2 * pair), &input(2 * pair + 1))?;
                    result = machine.apply("multiply", &product, &result)?;
                }
                result.get()
            }
            Self::Branching => (0..ROUNDS).try_fold(inputs[0], |state, round| {
                let branch = |at: usize| {
                    let (state, own) = (Operand::Known(state), input(1 + round * BRANCHES + at));
                    let raised = machine.apply("power", &state, &own)?;
                    machine.apply("multiply", &raised, &own)
                };
                let mut level = (0..BRANCHES).map(branch).collect::<Result<Vec<_>>>()?;
                if state[0] % 2 == 1 {
                    level.reverse();
                }
                while level.len() > 1 {
                    let join = |pair: &[Operand]| machine.apply("multiply", &pair[0], &pair[1]);
                    level = level.chunks(2).map(join).collect::<Result<_>>()?;
                }
                level.remove(0).get()
            }),
        }
    }
}
