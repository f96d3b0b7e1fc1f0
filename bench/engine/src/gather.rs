//! Strided arrays of the kinds that NumPy users send.

use memlane_engine::{Dim, Engine, EngineChoice, Op, Options};
use serde::Serialize;

use crate::Result;
use crate::rig::{self, Rig};
use crate::table::{self, Table};

/// A name, the element size, where element zero lies, and each dimension's length and stride.
type Layout = (&'static str, usize, usize, &'static [(usize, isize)]);

const LAYOUTS: [Layout; 6] = [
    ("crop of float32 rows", 4, 0, &[(3000, 16_384), (2000, 4)]),
    ("every other float32", 4, 0, &[(6_000_000, 8)]),
    (
        "float32 matrix, transposed",
        4,
        0,
        &[(2500, 4), (2500, 10_000)],
    ),
    ("the same, 2048 x 2048", 4, 0, &[(2048, 4), (2048, 8192)]),
    (
        "float32 images, NHWC to NCHW",
        4,
        0,
        &[(40, 602_112), (3, 4), (224, 2688), (224, 12)],
    ),
    (
        "uint8 frames, BGR to RGB",
        1,
        2,
        &[(4, 6_220_800), (1080, 5760), (1920, 3), (3, -1)],
    ),
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    layout: &'static str,
    bytes: usize,
    p50_ns: f64,
    /// How many times faster than `memcpy` of as many contiguous bytes.
    versus_memcpy: f64,
}

pub fn measure(rig: &mut Rig, engine: &Engine) -> Result<Vec<Row>> {
    let rows = LAYOUTS.into_iter().map(|(layout, item, origin, dims)| {
        let dims: Vec<Dim> = dims
            .iter()
            .map(|&(len, stride)| Dim { len, stride })
            .collect();
        let src = rig.source().as_ptr().wrapping_add(origin);
        let ops = [Op::Gather {
            dst: rig.destination().at(0),
            src,
            item,
            dims: dims.clone(),
        }];
        let bytes = ops[0].bytes();
        let options = Options {
            engine: EngineChoice::Cpu,
            inject: engine.fits_cache(bytes),
            ..Options::default()
        };
        let copies = rig.copies(bytes, 1);
        let [memcpy, timing] = rig.time(
            bytes,
            [
                &mut rig::memcpy(&copies),
                &mut rig::run(engine, &ops, options, |_| {}),
            ],
        )?;

        let packed = rig.destination()[..bytes].chunks(item).enumerate();
        if packed
            .step_by(101)
            .any(|(index, found)| found != &rig.source()[offset(origin, &dims, index)..][..item])
        {
            return Err(format!(
                "the gather of {layout} came out wrong; please report this as a bug"
            )
            .into());
        }
        Ok(Row {
            layout,
            bytes,
            p50_ns: timing.p50_ns,
            versus_memcpy: memcpy.p50_ns / timing.p50_ns,
        })
    });
    rows.collect()
}

/// Where the `index`th element in C order lies.
fn offset(origin: usize, dims: &[Dim], mut index: usize) -> usize {
    dims.iter().rev().fold(origin, |at, dim| {
        let step = index % dim.len;
        index /= dim.len;
        at.wrapping_add_signed(step.cast_signed() * dim.stride)
    })
}

pub fn table(rows: &[Row]) -> Table {
    let cells = rows.iter().map(|row| {
        [
            row.layout.into(),
            format!("{:.1} MB", row.bytes as f64 / 1e6),
            table::time(row.p50_ns),
            format!("{:.1}", row.bytes as f64 / row.p50_ns),
            format!("{:.2}x", row.versus_memcpy),
        ]
    });
    Table::new(
        ["GATHER ON THE CPU", "SIZE", "P50", "GB/S", "VS MEMCPY"],
        1,
        cells,
    )
}
