//! The operator: the product of 4 by 4 matrices over a prime field. It does not commute, so a
//! result that reaches the wrong call, or the wrong side of one, changes the answer.

const ORDER: usize = 4;
const PRIME: u64 = (1 << 31) - 1;
/// What makes `power` long enough to be worth a second thread.
const SQUARINGS: usize = 1024;

/// 64 bytes.
pub type Matrix = [u32; ORDER * ORDER];

pub fn multiply(a: &Matrix, b: &Matrix) -> Matrix {
    std::array::from_fn(|at| {
        let (row, column) = (at / ORDER * ORDER, at % ORDER);
        let terms = (0..ORDER).map(|k| u64::from(a[row + k]) * u64::from(b[k * ORDER + column]));
        (terms.sum::<u64>() % PRIME) as u32
    })
}

/// The product, to the power of 2 to the [`SQUARINGS`].
pub fn power(a: &Matrix, b: &Matrix) -> Matrix {
    (0..SQUARINGS).fold(multiply(a, b), |matrix, _| multiply(&matrix, &matrix))
}

/// The operation of this name.
pub fn named(name: &str) -> fn(&Matrix, &Matrix) -> Matrix {
    if name == "power" { power } else { multiply }
}

/// `count` matrices that are the same in every run.
pub fn inputs(count: usize) -> Vec<Matrix> {
    let mut state = 1;
    let mut next = |_| {
        state = state * 48271 % PRIME;
        u32::try_from(state).expect("it is below the prime")
    };
    (0..count).map(|_| std::array::from_fn(&mut next)).collect()
}
